#include "data/feed.hpp"

namespace trainyard::host {

std::int64_t Feed::share_of_batch() const {
  return (run_.batch_size + layout_.ranks - 1) / layout_.ranks;
}

bool Feed::wants_fit() const {
  const auto* word = std::get_if<std::string>(&run_.micro_batch_size);
  return word != nullptr && *word == "fit" && !layout_.device.is_cpu();
}

std::int64_t Feed::micro_batch_size() const {
  if (const auto* number = std::get_if<std::int64_t>(&run_.micro_batch_size))
    return std::min(*number, run_.batch_size);
  return std::min(share_of_batch(), wants_fit() ? fitted_ : run_.batch_size);
}

BatchPlan Feed::training_batches() {
  const DatasetView& dataset = training_set();
  return {dataset.keys().epoch_size.value_or(dataset.size()), run_.batch_size, micro_batch_size(),
          layout_.rank, layout_.ranks};
}

Loader::Stream Feed::training_stream(const DatasetView& dataset, const BatchPlan& batches,
                                     std::int64_t first_step, std::int64_t end_step) const {
  return {dataset.training_order(run_.seed, batches), batches, Random(run_.seed).fork("training"),
          first_step, end_step};
}

Loader::Stream Feed::evaluation_stream(const DatasetView& dataset) const {
  const BatchPlan batches{dataset.size(), micro_batch_size() * layout_.ranks, micro_batch_size(),
                          layout_.rank, layout_.ranks};
  return {SampleOrder(dataset.size()), batches, Random(run_.seed).fork("evaluation"), 0,
          batches.steps_per_epoch()};
}

}  // namespace trainyard::host
