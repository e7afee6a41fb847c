// The option `files`: files, folders and patterns.
#pragma once

#include <glob.h>

#include <trainyard/trainyard.hpp>

namespace trainyard {

/// Spells out each range such as {00..12}, so that a file that is missing from it is noticed.
inline void expand_ranges(const std::string& pattern, const char* option,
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

/// A folder gives the files below it that have one of these endings. Folders and patterns are
/// sorted, and hidden files are passed over.
inline std::vector<std::filesystem::path> list_files(
    const std::vector<std::filesystem::path>& given, const std::vector<std::string>& endings,
    const char* option = "files") {
  namespace fs = std::filesystem;
  std::vector<fs::path> files;
  std::vector<fs::path> paths;
  for (const fs::path& path : given) expand_ranges(path, option, paths);
  for (const fs::path& path : paths) {
    std::set<fs::path> found;
    if (is_directory(path)) {
      for (auto at = fs::recursive_directory_iterator(path);
           at != fs::recursive_directory_iterator(); ++at) {
        const bool is_hidden = at->path().filename().string().starts_with('.');
        if (is_hidden) at.disable_recursion_pending();
        const auto fits = [&](const std::string& ending) {
          return strcasecmp(ending.c_str(), at->path().extension().c_str()) == 0;
        };
        if (!is_hidden && !at->is_directory() && std::ranges::any_of(endings, fits))
          found.insert(*at);
      }
      if (found.empty())
        throw OptionError(option, path.string(), " holds no file that ends in ",
                          c10::Join(" or ", endings));
    } else if (exists(path)) {
      found.insert(path);
    } else {
      glob_t matches{};
      if (glob(path.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &matches) == 0)
        found.insert(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
      globfree(&matches);
      if (found.empty())
        throw OptionError(option, path.string(),
                          " does not exist; name a file, a folder or a pattern");
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace trainyard
