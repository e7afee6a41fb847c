// A pipeline brought to life: what every command that computes needs.
#pragma once

#include "graph/graph.hpp"
#include "store/checkpoints.hpp"
#include "store/tensor_files.hpp"
#include "train/machine.hpp"

namespace trainyard::host {

/// Members come to exist in the order in which they stand.
class Experiment {
 public:
  /// Checks the pipeline, joins the other ranks of `placement`, and gets the datasets' facts.
  Experiment(const Sources& sources, Purpose purpose, Placement placement = {});

  /// Collective. Constructs the models, with weights from the seed.
  void build_graph();
  /// Collective. Loads each model's `weights`, and returns their fingerprints.
  Value load_initial_weights();
  /// Collective. Loads the models from a checkpoint, with a weight set in place of the live weights
  /// if one is named. Returns the fingerprints of any initial weights that it needed too.
  Value load_weights(const Checkpoint& checkpoint, const std::string& set = "");

  std::int64_t micro_batch_size() const;
  BatchPlan training_plan();
  /// The run's length as its pipeline gives it.
  std::int64_t planned_steps();
  Loader::Stream training_stream(std::int64_t first_step, std::int64_t end_step);
  /// Each sample once, in order, with draws that never change.
  Loader::Stream evaluation_stream(const DatasetView& dataset) const;

  Placement placement;
  PipelineSource source;
  Pipeline pipeline;
  Stages stages;
  Group group;
  Machine machine;
  Datasets datasets;
  Workers workers;
  TensorFiles files;
  Weights weights;
  std::unique_ptr<Graph> graph;

 private:
  Machine start();
};

/// A line for each model that has parameters.
Names parameter_counts(const Pipeline& pipeline, const Weights& weights);

}  // namespace trainyard::host
