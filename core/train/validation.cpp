#include "train/validation.hpp"

#include "system/signals.hpp"
#include "train/tally.hpp"

namespace trainyard::host {
namespace {

bool validate_set(Experiment& experiment, const std::string& name, Value& figures) {
  const DatasetView& dataset = experiment.datasets.open(name);
  Tally tally(experiment.machine.device);
  const std::optional<std::int64_t> own_bad =
      visit_batches(experiment, dataset, [&](const MicroBatch& batch) {
        if (!batch.indices.empty()) tally.add(experiment.graph->forward(name, batch), batch.filler);
      });
  if (!own_bad) return false;
  tally.reduce(experiment.group);
  add_figures(figures, name, tally.totals(), *experiment.graph);
  const auto bad =
      static_cast<std::int64_t>(experiment.group.sum({static_cast<double>(*own_bad)}).front());
  check_bad_samples(dataset, bad, {});
  if (bad > 0) figures.set(name + "/bad_samples", bad);
  return true;
}

}  // namespace

int agree_on_signal(Group& group) {
  const int own = stop_signal();
  if (group.size() == 1) return own;
  std::vector<double> signals(group.size());
  signals[group.rank()] = own;
  return static_cast<int>(std::ranges::max(group.sum(signals)));
}

std::optional<std::int64_t> visit_batches(Experiment& experiment, const DatasetView& dataset,
                                          const std::function<void(const MicroBatch&)>& visit) {
  const Loader::Stream stream = experiment.evaluation_stream(dataset);
  Loader loader(dataset, stream, experiment.workers, experiment.machine.device);
  std::int64_t bad = 0;
  for (std::int64_t step = 0; step < stream.end_step; ++step) {
    if (agree_on_signal(experiment.group) != 0) return std::nullopt;
    const std::vector<MicroBatch> batches = loader.next();
    for (const MicroBatch& batch : batches) {
      bad += std::ssize(batch.bad);
      visit(batch);
    }
    check_bad_samples(dataset, bad, batches);
  }
  return bad;
}

Value validate(Experiment& experiment, const std::string& weight_set) {
  const at::NoGradGuard no_gradients;
  Value figures = Value::table();
  bool whole = true;
  experiment.weights.with_set(weight_set, [&] {
    for (const std::string& name : experiment.pipeline.validate)
      whole = whole && validate_set(experiment, name, figures);
  });
  return whole ? figures : Value();
}

}  // namespace trainyard::host
