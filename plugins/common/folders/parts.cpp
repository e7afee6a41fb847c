#include "parts.hpp"

#include <regex>
#include <trainyard/samples.hpp>

namespace trainyard {

Part choose_part(const std::filesystem::path& folder, const PartOptions& options, bool with_files,
                 Context& context) {
  if (!options.part || !is_directory(folder) || holds_new_data(context)) return {{folder}};
  const auto pattern = [&](const std::string& names) {
    return std::regex("(" + names + (with_files ? ")([._-].*)?" : ")"), std::regex::icase);
  };
  const std::regex training = pattern("train|training"),
                   validation = pattern("val|valid|validation|dev"),
                   testing = pattern("test|testing");
  std::set<std::filesystem::path> train, val;
  std::vector<std::string> others;
  bool has_classes = false;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    std::error_code dangling;
    const bool counts = with_files || entry.is_directory(dangling);
    if (counts && std::regex_match(name, training)) {
      train.insert(entry);
    } else if (counts && std::regex_match(name, validation)) {
      val.insert(entry);
    } else if (!is_hidden(name)) {
      others.push_back(name);
      has_classes |= !with_files && counts && !std::regex_match(name, testing);
    }
  }
  // Beside `bus` and `car`, `train` is a class.
  if (train.empty() || (val.empty() && has_classes)) return {{folder}};
  std::ranges::sort(others);
  if (options.part == "train")
    log_left_out(context, Severity::info, others,
                 "entries of " + folder.string() + " that are neither train nor val");
  const auto& chosen = options.part == "train" || val.empty() ? train : val;
  if (!with_files && chosen.size() > 1)
    throw Error(chosen.begin()->string(), " and ", chosen.rbegin()->string(),
                " name the same part; keep one");
  return {{chosen.begin(), chosen.end()}, !val.empty()};
}

}  // namespace trainyard
