#include "train/evaluator.hpp"

#include "train/agenda.hpp"
#include "train/tally.hpp"

namespace trainyard::host {

bool Evaluator::add_metrics(const std::string& name, Value& metrics) {
  const DatasetView& dataset = feed_.datasets().open(name);
  Tally tally(device_);
  const std::optional<std::int64_t> own_bad = visit_batches(
      dataset,
      [&](const MicroBatch& batch) {
        if (!batch.indices.empty()) tally.add(graph_.forward(name, batch), batch.filler);
      },
      /*only_for_graph=*/true);
  if (!own_bad) return false;
  tally.reduce(group_);
  add_figures(metrics, name, tally.download().get(), graph_);
  const auto bad = static_cast<std::int64_t>(group_.sum({static_cast<double>(*own_bad)}).front());
  check_bad_samples(dataset, bad, {});
  if (bad > 0) metrics.set(logged::key(name, logged::kBadSamples), bad);
  return true;
}

std::optional<std::int64_t> Evaluator::visit_batches(
    const DatasetView& dataset, const std::function<void(const MicroBatch&)>& visit,
    bool only_for_graph) {
  Loader::Stream stream = feed_.evaluation_stream(dataset);
  stream.feeds_graph = only_for_graph;
  Loader loader = feed_.load(dataset, stream);
  std::int64_t bad = 0;
  for (std::int64_t step = 0; step < stream.end_step; ++step) {
    if (agree_on_signal(group_) != 0) return std::nullopt;
    const std::vector<MicroBatch> batches = loader.next();
    for (const MicroBatch& batch : batches) {
      bad += std::ssize(batch.bad);
      visit(batch);
    }
    check_bad_samples(dataset, bad, batches);
  }
  return bad;
}

Value Evaluator::validate(const Names& datasets, const std::string& weight_set) {
  const at::NoGradGuard no_gradients;
  Value metrics = Value::table();
  bool whole = true;
  graph_.weights().with_set(weight_set, [&] {
    for (const std::string& name : datasets) whole = whole && add_metrics(name, metrics);
  });
  return whole ? metrics : Value();
}

Fields Evaluator::outputs(const std::string& dataset, std::int64_t count, const Names& ports,
                          const std::string& weight_set) {
  const DatasetView& view = feed_.datasets().open(dataset);
  Loader::Stream stream = feed_.evaluation_stream(view);
  count = std::min(count, view.size());
  stream.plan = {count, count, count};
  stream.end_step = 1;
  const MicroBatch batch = feed_.load(view, stream).next().front();
  std::vector<Wire> wires;
  for (const std::string& port : ports) wires.push_back(wire_to(port));
  const at::NoGradGuard no_gradients;
  Fields fields;
  graph_.weights().with_set(weight_set, [&] { fields = graph_.outputs(wires, batch); });
  return fields;
}

}  // namespace trainyard::host
