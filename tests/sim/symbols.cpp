// Plugins hide their symbols from dladdr, so this reads the full symbol table of each file.
#include "symbols.hpp"

#include <c10/util/Type.h>
#include <dlfcn.h>
#include <elf.h>
#include <execinfo.h>
#include <link.h>

#include <fstream>
#include <regex>

#include "counts.hpp"

namespace trainyard::sim {
namespace {

using Symbols = std::map<std::uintptr_t, std::string, std::greater<>>;  // By offset in the file.

Symbols read_symbols(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  const char* file = contents.view().data();
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(file);
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(file + header->e_shoff),
                           header->e_shnum);
  Symbols symbols;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    for (const Elf64_Sym& symbol :
         std::span(reinterpret_cast<const Elf64_Sym*>(file + section.sh_offset),
                   section.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
        symbols[symbol.st_value] = file + sections[section.sh_link].sh_offset + symbol.st_name;
    }
  }
  return symbols;
}

// Empty for an address in a library, be it the simulator, the SDK or LibTorch, or in one's headers.
std::string own_function_at(void* address) {
  static const std::regex foreign_file(R"(/lib(?!trainyard_runtime)[^/]*$|/ld-linux)");
  static const std::regex anonymous(R"(\(anonymous namespace\)::)");
  // Also within the name of a std::function's code, into which a lambda has been inlined.
  static const std::regex own_name(
      R"(trainyard::([\w:~]+(\(\))?)\(|^(?!at::|c10::|std::|torch::)([\w:~]+)\()");
  static auto& files = *new std::map<std::string, Symbols>;
  Dl_info info{};
  link_map* object = nullptr;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return "";
  const std::string path = *object->l_name != '\0' ? object->l_name : "/proc/self/exe";
  if (std::regex_search(path, foreign_file)) return "";
  if (!files.contains(path)) files[path] = read_symbols(path);
  const auto found =
      files[path].upper_bound(reinterpret_cast<std::uintptr_t>(address) - object->l_addr);
  if (found == files[path].end()) return path;
  const std::string name = std::regex_replace(c10::demangle(found->second.c_str()), anonymous, "");
  std::smatch match;
  return std::regex_search(name, match, own_name) ? match.str(1) + match.str(3) : "";
}

}  // namespace

std::string innermost_own_function() {
  static auto& known = *new std::map<void*, std::string>;
  const auto lock = hold();
  std::array<void*, 128> frames{};
  for (void* frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
    if (!known.contains(frame)) known[frame] = own_function_at(frame);
    if (!known[frame].empty()) return known[frame];
  }
  return "LibTorch";
}

}  // namespace trainyard::sim
