// What lists and reports say about a stored run.
#pragma once

#include <set>

#include "plan/host_keys.hpp"

namespace trainyard::cli {

using namespace host;

struct RunSummary {
  /// Throws if the run's manifest or pipeline cannot be read.
  explicit RunSummary(fs::path folder);

  fs::path folder;
  Value manifest;
  Value pipeline;
  /// "running", "finished" or "stopped".
  std::string state;
  std::int64_t step = 0;
  /// The checkpointer's `best`, or else the loss. The score is the best one or else the last.
  BestKeys ranking;
  std::optional<double> score;
  /// Since it last logged.
  double idle_seconds = 0;
};

/// The runs in a folder and in the sweeps in it, each once.
std::set<fs::path> runs_in(const fs::path& folder);
/// The one with the best score, if there are several and all rank by the same metric.
const RunSummary* best_of(const std::vector<RunSummary>& runs);
/// For each run, a table of the settings in which any two differ.
std::vector<Value> differing_settings(const std::vector<RunSummary>& runs);

}  // namespace trainyard::cli
