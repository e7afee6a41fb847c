// Runs the models without training them. Every function is collective.
#pragma once

#include "data/feed.hpp"
#include "graph/graph.hpp"

namespace trainyard::host {

class Evaluator {
 public:
  Evaluator(Feed& feed, Graph& graph, at::Device device)
      : feed_(feed), graph_(graph), group_(graph.mesh().batch()), device_(device) {}

  /// The metrics of these datasets under a weight set ("" for the live weights). None if a signal
  /// came first.
  Value validate(const Names& datasets, const std::string& weight_set);
  /// Shows `visit` this rank's part of one pass over a dataset, in order. Returns how many of those
  /// samples were bad, or nothing if a signal came first.
  std::optional<std::int64_t> visit_batches(const DatasetView& dataset,
                                            const std::function<void(const MicroBatch&)>& visit,
                                            bool only_for_graph = false);
  /// See Run::outputs.
  Fields outputs(const std::string& dataset, std::int64_t count, const Names& ports,
                 const std::string& weight_set);

 private:
  bool add_metrics(const std::string& name, Value& metrics);

  Feed& feed_;
  Graph& graph_;
  Group& group_;
  at::Device device_;
};

}  // namespace trainyard::host
