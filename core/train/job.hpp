// Sets up, in order, what every command that computes needs. Commands hand its parts to whatever
// needs them.
#pragma once

#include "data/feed.hpp"
#include "graph/graph.hpp"
#include "store/tensor_files.hpp"
#include "train/machine.hpp"

namespace trainyard::host {

class Job {
 public:
  /// Checks the pipeline, joins the other ranks of `placement`, and completes the plan with what
  /// published weights and the datasets say.
  Job(const Sources& sources, Purpose purpose, Placement placement = {});

  const Plan& plan() const { return *plan_; }
  const Machine& machine() const { return machine_; }
  Stages& stages() { return stages_; }
  Group& group() { return group_; }
  TensorFiles& files() { return *files_; }
  Feed& feed() { return *feed_; }
  /// The first call is collective, and constructs the models with weights from the seed.
  Graph& graph();

 private:
  void join_ranks(const Plan& draft);

  Placement placement_;
  Planner planner_;
  Stages stages_;
  Group group_;
  Machine machine_;
  std::optional<TensorFiles> files_;
  std::optional<Datasets> datasets_;
  std::optional<const Plan> plan_;
  std::optional<Feed> feed_;
  std::optional<Graph> graph_;
};

}  // namespace trainyard::host
