// The subcommands. Each returns the exit status, and prints its result on stdout.
#pragma once

#include "plan/planner.hpp"
#include "store/checkpoints.hpp"
#include "trainyard/communicator.hpp"

namespace trainyard::host {
class Job;
}

namespace trainyard::cli {

using namespace host;

struct Arguments {
  /// Pipeline files; for some commands the first is a run.
  Names inputs;
  Names set;
  Names unset;
  bool allow_changed_data = false;
  bool step = false;
  bool data = false;
  bool parameters = false;
  bool mermaid = false;
  std::string sheet;
  std::string dataset;
  Names outputs;
  std::string out;
  std::string weights;
  Names only;
  std::string name;
  std::string kind;
  std::string examples;
  Names over;
  std::int64_t draws = 0;
  std::int64_t seed = 0;
  std::string minimize;
  std::string maximize;
  int ranks = 0;
  Placement placement;

  /// The run that the first input names, if it does.
  std::optional<RunAddress> run() const;
  /// The same, throwing UsageError if it does not.
  RunAddress need_run() const;
  /// Throws UsageError unless the pipeline has the one that --dataset names.
  void need_dataset(const Plan& plan) const;
  /// With a run's pipeline.toml in place of the run.
  Sources sources() const;
};

int run(const Arguments& arguments);
int resume(const Arguments& arguments);

int eval(const Arguments& arguments);
int predict(const Arguments& arguments);
int export_weights(const Arguments& arguments);

int check(const Arguments& arguments);
/// `check --data`.
int check_samples(const Arguments& arguments);
/// `check --parameters`.
void count_parameters(const Plan& plan, Registry& registry);
int show(const Arguments& arguments);
int graph(const Arguments& arguments);

int plugins(const Arguments& arguments);
int report(const Arguments& arguments);

/// Leaves report.html in a finished run's folder, or warns why not.
void leave_report(const fs::path& run);

/// Builds the graph with the run's weights, and returns their step.
std::int64_t load_run(Job& job, const RunAddress& run, const std::string& weight_set);

/// Throws if stdout cannot take it.
void print(const std::string& text);

}  // namespace trainyard::cli
