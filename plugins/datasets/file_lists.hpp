// The option `files`: files, folders and patterns.
#pragma once

#include <glob.h>

#include <trainyard/trainyard.hpp>

namespace trainyard {

/// A folder gives the files below it that have one of these endings. Folders and patterns are
/// sorted, and hidden files are passed over.
inline std::vector<std::filesystem::path> list_files(
    const std::vector<std::filesystem::path>& given, const std::vector<std::string>& endings) {
  namespace fs = std::filesystem;
  std::vector<fs::path> files;
  for (const fs::path& path : given) {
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
        throw OptionError("files", path.string(), " holds no file that ends in ",
                          c10::Join(" or ", endings));
    } else if (exists(path)) {
      found.insert(path);
    } else {
      glob_t matches{};
      if (glob(path.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &matches) == 0)
        found.insert(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
      globfree(&matches);
      if (found.empty())
        throw OptionError("files", path.string(),
                          " does not exist; name a file, a folder or a pattern");
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace trainyard
