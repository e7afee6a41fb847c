// From a merged document to a pipeline that is known to be well formed.
#pragma once

#include <set>

#include "config/checker.hpp"
#include "config/document.hpp"
#include "config/host_keys.hpp"
#include "graph/wiring.hpp"

namespace trainyard::host {

/// What each opened dataset publishes.
using DatasetFacts = std::map<std::string, Value>;

enum class Purpose : std::uint8_t { train, evaluate };

struct Pipeline {
  /// Checked, with every default, and without the stages that are switched off.
  Value tree;
  RunKeys run;
  Names validate;
  /// In an order in which they can run.
  std::vector<NodePlan> nodes;
  std::vector<Reference> references;
  /// The datasets whose facts it still needs; until then those values are none.
  std::set<std::string> waiting;
  std::map<std::string, std::string> environment;

  const Value::Table& stages(Kind kind) const { return tree[kind_name(kind)].entries(); }
  /// The training set, and the datasets that it draws on.
  std::set<std::string> training_sets() const;
};

/// A pipeline's files, read, and the plugins that they can see.
class PipelineSource {
 public:
  PipelineSource(const Sources& sources, Purpose purpose);

  /// Throws UsageError with every fault. Opens no data.
  Pipeline resolve(const DatasetFacts& facts = {});
  /// Gives a model those of `options` that no file or --set does, as if they stood at `place`.
  void add_defaults(const std::string& model, const Value& options, const Value& place);
  Registry& registry() { return registry_; }

 private:
  Faults faults_;
  Value document_;
  Registry registry_;
  Purpose purpose_;
};

/// The keys that metrics.jsonl can hold.
Names logged_figures(const Pipeline& pipeline);

}  // namespace trainyard::host
