// From --over to the settings of each run.
#pragma once

#include "tools/commands.hpp"

namespace trainyard::cli {

struct SweepPlan {
  Names keys;
  /// The keys' shortest endings that differ.
  Names labels;
  /// For each run, a value for each key, as it is typed.
  std::vector<Names> runs;

  explicit SweepPlan(const Arguments& arguments);
  /// KEY=VALUE, for --set.
  Names settings_of(const Names& values) const;
  /// "lr=0.01,seed=1"
  std::string folder_of(const Names& values) const;
};

}  // namespace trainyard::cli
