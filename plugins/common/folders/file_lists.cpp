#include "file_lists.hpp"

#include <glob.h>

#include <trainyard/store.hpp>

#include "stored_files.hpp"

namespace trainyard {
namespace {

namespace fs = std::filesystem;

// Spells out each range such as {00..12}, so that a file that is missing from it is noticed.
void expand_ranges(const std::string& pattern, const char* option,
                   std::vector<std::filesystem::path>& paths) {
  constexpr std::size_t kMostPaths = 1'000'000;
  for (std::size_t at = 0; (at = pattern.find('{', at)) != std::string::npos; ++at) {
    std::array<char, 10> first{};
    std::array<char, 10> last{};
    int length = 0;
    if (std::sscanf(&pattern[at], "{%9[0-9]..%9[0-9]}%n", first.data(), last.data(), &length) !=
            2 ||
        length == 0)
      continue;
    const std::string low = first.data();
    const std::string high = last.data();
    const std::size_t digits =
        low.size() > 1 && low[0] == '0' ? std::max(low.size(), high.size()) : 0;
    if (std::stoi(low) > std::stoi(high))
      throw OptionError(option, pattern, " counts down; write the lower number first");
    for (int number = std::stoi(low); number <= std::stoi(high); ++number) {
      std::string spelt = std::to_string(number);
      spelt.insert(0, digits - std::min(digits, spelt.size()), '0');
      expand_ranges(std::string(pattern).replace(at, length, spelt), option, paths);
    }
    return;
  }
  if (paths.size() == kMostPaths)
    throw OptionError(option, "its ranges name more than a million files");
  paths.emplace_back(pattern);
}

bool has_ending(const fs::path& file, const std::vector<std::string>& endings) {
  return std::ranges::any_of(endings, [&](const std::string& ending) {
    return strcasecmp(ending.c_str(), file.extension().c_str()) == 0;
  });
}

class Walk {
 public:
  Walk(const fs::path& folder, const FileKinds& kinds) : root_(folder), kinds_(kinds) {
    is_remote(folder) ? visit_stored() : visit(folder);
    // A file that is reached without a link keeps that path.
    while (!linked_.empty()) visit(linked_.extract(linked_.begin()).value());
    for (auto* names : {&hidden, &others, &copies}) std::ranges::sort(*names);
  }

  std::set<fs::path> found;
  std::vector<std::string> hidden, others, copies;

 private:
  std::string shown(const fs::path& path) const { return path.lexically_relative(root_); }

  void visit_stored() {
    for (const StoredFile& file : store_of(root_).list(root_)) {
      const fs::path name = shown(file.address);
      const auto hides = [](const fs::path& part) { return is_hidden(part.native()); };
      std::ranges::any_of(name, hides) ? hidden.push_back(name) : add(file.address);
    }
  }

  void visit(const fs::path& folder) {
    if (!visited_.insert(canonical(folder)).second) return copies.push_back(shown(folder));
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      std::error_code dangling;
      if (is_hidden(entry.path().filename().native())) {
        hidden.push_back(shown(entry));
      } else if (!entry.is_directory(dangling)) {
        add(entry);
      } else {
        entry.is_symlink() ? void(linked_.insert(entry)) : visit(entry);
      }
    }
  }

  void add(const fs::path& file) {
    const bool is_packed = kinds_.may_be_packed && has_ending(file, {".gz", ".zst", ".zstd"});
    const fs::path plain = is_packed ? fs::path(file).replace_extension() : file;
    if (!has_ending(plain, kinds_.endings)) return others.push_back(shown(file));
    if (is_packed && is_file(plain)) return copies.push_back(shown(file));
    found.insert(file);
  }

  const fs::path& root_;
  const FileKinds& kinds_;
  std::set<fs::path> visited_, linked_;
};

std::set<fs::path> files_in(const fs::path& folder, const FileKinds& kinds,
                            const Context& context) {
  Walk walk(folder, kinds);
  const bool is_on_hub = folder.native().starts_with("hf:");
  const std::string endings = c10::Join(" or ", kinds.endings);
  const std::string where = " in " + folder.string();
  log_left_out(context, is_on_hub ? Severity::info : Severity::warning, walk.others,
               "files" + where + " that do not end in " + endings);
  log_left_out(context, Severity::warning, walk.copies,
               "compressed or linked copies of what else is" + where);
  log_left_out(context, Severity::info, walk.hidden, "hidden files or folders" + where);
  if (walk.found.empty())
    throw OptionError(kinds.option, folder.string(), " holds no file that ends in ", endings);
  if (is_on_hub) keep_own_split(walk.found, folder, kinds.option, context);
  return walk.found;
}

}  // namespace

bool is_hidden(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

Paths list_files(const Paths& given, const FileKinds& kinds, const Context& context) {
  Paths files, paths;
  for (const fs::path& path : given) expand_ranges(path, kinds.option, paths);
  for (const fs::path& path : paths) {
    std::set<fs::path> found;
    if (is_folder(path)) {
      found = files_in(path, kinds, context);
    } else if (is_remote(path)) {
      found = is_file(path) ? std::set{path} : stored_matches(path);
    } else if (exists(path)) {
      found.insert(path);
    } else {
      glob_t matches{};
      if (glob(path.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &matches) == 0)
        found.insert(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
      globfree(&matches);
    }
    if (found.empty())
      throw OptionError(kinds.option, path.string(),
                        " does not exist; name a file, a folder or a pattern");
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace trainyard
