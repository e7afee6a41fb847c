#include "config/globs.hpp"

#include <fnmatch.h>

namespace trainyard::host {

Globs::Globs(Value patterns, std::string key)
    : patterns_(std::move(patterns)), key_(std::move(key)), used_(patterns_.items().size()) {}

bool Globs::matches(const std::string& name, std::int64_t dimensions) {
  asked_.push_back(name);
  bool any = false;
  for (std::size_t i = 0; i < used_.size(); ++i) {
    const std::string& pattern = patterns_.items()[i].as_text();
    if (pattern == "@1d" ? dimensions <= 1
                         : fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
                               fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0) {
      used_[i] = any = true;
    }
  }
  return any;
}

void Globs::report_unused(Faults& faults) const {
  for (std::size_t i = 0; i < used_.size(); ++i) {
    if (used_[i]) continue;
    const Value& pattern = patterns_.items()[i];
    faults.add(pattern, key_, pattern.str() + " matches nothing",
               suggest(pattern.as_text(), asked_));
  }
}

}  // namespace trainyard::host
