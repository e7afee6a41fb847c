// Picking tensors by name.
#pragma once

#include "config/faults.hpp"

namespace trainyard::host {

/// Shell patterns, in which * also crosses dots. A pattern also matches all that lies below a
/// name ("encoder" matches "encoder.fc.weight"), and "@1d" matches every tensor of at most one
/// dimension: biases and the weights of norms.
class Globs {
 public:
  /// From a checked list, found under `key`.
  Globs(Value patterns, std::string key);

  bool empty() const { return patterns_.items().empty(); }
  bool matches(const std::string& name, std::int64_t dimensions);
  /// Reports each pattern that has matched none of the names that it was asked about.
  void report_unused(Faults& faults) const;

 private:
  Value patterns_;
  std::string key_;
  std::vector<bool> used_;
  Names asked_;
};

}  // namespace trainyard::host
