#include "trainyard/files.hpp"

#include <dlfcn.h>
#include <iconv.h>
#include <simdutf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "stamps.hpp"
#include "trainyard/error.hpp"

namespace trainyard {

namespace fs = std::filesystem;

void prefer_huge_pages(void* start, std::size_t bytes) {
  constexpr std::size_t kHuge = 2 << 20;
  if (std::align(kHuge, kHuge, start, bytes) != nullptr)
    madvise(start, bytes / kHuge * kHuge, MADV_HUGEPAGE);
}

std::string read_bytes(const fs::path& path, std::size_t limit) {
  const OpenFile file = open_file(path, "rbe");
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    throw Error("cannot read ", path.string(), ": ", std::strerror(errno));
  std::string bytes;
  // A pipe has no size, so this reads until the end comes.
  for (std::size_t size = 0, room = status.st_size + 1; room - 1 <= limit;
       room = std::min(2 * room, limit) + 1) {
    reserve_large(bytes, room).resize(room);
    size += std::fread(bytes.data() + size, 1, room - size, file.get());
    if (std::ferror(file.get()) != 0)
      throw Error("cannot read ", path.string(), ": ", std::strerror(errno));
    if (size > limit) break;
    if (size == room) continue;
    bytes.resize(size);
    return bytes;
  }
  throw Error(path.string(), " is larger than the limit of ", limit >> 20, " MiB");
}

std::string read_text(const fs::path& path, std::size_t limit, const std::string& encoding) {
  return decode_text(read_bytes(path, limit), path, encoding);
}

std::string decode_text(std::string bytes, const std::string& name, const std::string& encoding,
                        bool checks_utf8) {
  const std::map<simdutf::encoding_type, std::string> names{
      {simdutf::unspecified, encoding}, {simdutf::UTF8, "UTF-8"},
      {simdutf::UTF16_LE, "UTF-16LE"},  {simdutf::UTF16_BE, "UTF-16BE"},
      {simdutf::UTF32_LE, "UTF-32LE"},  {simdutf::UTF32_BE, "UTF-32BE"}};
  const simdutf::encoding_type mark = simdutf::BOM::check_bom(bytes.data(), bytes.size());
  const std::string& from = names.at(mark);
  bytes.erase(0, simdutf::BOM::bom_byte_size(mark));
  if (from == "UTF-8" && bytes.find('\0') != std::string::npos) {
    throw Error(name,
                " is not text. It may be compressed, or in UTF-16 or UTF-32 with no byte-order "
                "mark; save it as UTF-8");
  }
  if (from == "UTF-8" && !checks_utf8) return bytes;
  iconv_t converter = iconv_open("UTF-8", from.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw Error("the encoding '", from, "' is unknown; `iconv -l` lists them");
  std::string text(bytes.size() * (from == "UTF-8" ? 1 : 3), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left == 0) return text;
  throw Error(name, ":", std::ranges::count(text, '\n') + 1, ": this line is not valid ", from,
              "; save the file as UTF-8");
}

fs::path installation_path() {
  static const char here = 0;
  Dl_info library{};
  dladdr(&here, &library);
  return fs::canonical(library.dli_fname).parent_path().parent_path();
}

}  // namespace trainyard
