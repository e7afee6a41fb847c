#include "stored_files.hpp"

#include <fnmatch.h>

#include <regex>
#include <trainyard/store.hpp>

namespace trainyard {
namespace {

namespace fs = std::filesystem;

bool matches(const std::string& pattern, const std::string& address) {
  const std::size_t close = pattern.find('}'), open = pattern.rfind('{', close);
  if (close == std::string::npos || open == std::string::npos)
    return fnmatch(pattern.c_str(), address.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0;
  for (std::size_t first = open + 1, end = 0; first <= close; first = end + 1) {
    end = std::min(pattern.find(',', first), close);
    if (matches(std::string(pattern).replace(open, close + 1 - open, pattern, first, end - first),
                address))
      return true;
  }
  return false;
}

}  // namespace

std::set<fs::path> stored_matches(const std::string& pattern) {
  std::set<fs::path> found;
  const std::size_t wild = pattern.find_first_of("*?[{");
  if (wild == std::string::npos) return found;
  for (const StoredFile& file :
       store_of(pattern).list(pattern.substr(0, pattern.rfind('/', wild)))) {
    if (matches(pattern, file.address)) found.emplace(file.address);
  }
  return found;
}

std::string split_in(const fs::path& file, const fs::path& folder) {
  static const std::regex word(
      "(^|[-._ "
      "/0-9])((train|training)|(val|valid|validation|dev)|test|testing|eval|evaluation)[-._ /0-9]",
      std::regex::icase);
  std::smatch match;
  const std::string name = file.native().substr(folder.native().size());
  if (!std::regex_search(name, match, word)) return "";
  return match[3].matched ? "train" : match[4].matched ? "val" : "test";
}

void keep_own_split(std::set<fs::path>& files, const fs::path& folder, const char* option,
                    const Context& context) {
  std::map<std::string, std::set<fs::path>> splits;
  for (const fs::path& file : files) splits[split_in(file, folder)].insert(file);
  if (splits.size() > 1) {
    splits.erase("");
    const std::string named = split_in(context.name() + ".", "");
    const auto own = splits.find(named.empty() ? "train" : named);
    if (own == splits.end() && splits.size() > 1) {
      throw OptionError(option, folder.string(), " has several splits, and none is named like ",
                        context.name(), "; name the files, such as ",
                        splits.begin()->second.begin()->string());
    }
    files = (own != splits.end() ? own : splits.begin())->second;
    context.log(Severity::info,
                c10::str("taking the split ", split_in(*files.begin(), folder), " of ",
                         folder.string(), ", which has ", files.size(), " files"));
  }
  const auto config_of = [&](const fs::path& file) {
    const fs::path below = fs::path(file.native().substr(folder.native().size())).relative_path();
    return below.has_parent_path() ? *below.begin() : fs::path();
  };
  if (const fs::path first = config_of(*files.begin()), last = config_of(*files.rbegin());
      first != last) {
    throw OptionError(option, folder.string(), " has several subsets; name one, such as ",
                      (folder / (first.empty() ? last : first)).string(),
                      ", or name the files with a pattern");
  }
}

}  // namespace trainyard
