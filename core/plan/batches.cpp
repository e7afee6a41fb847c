#include "plan/batches.hpp"

#include <algorithm>

namespace trainyard::host {

std::int64_t BatchPlan::position(std::int64_t step) const {
  const std::int64_t epoch = (first_position + epoch_size - 1) / epoch_size;  // The next to begin.
  const std::int64_t later = step - steps_for(epoch);
  if (later < 0) return first_position + (step - first_step) * batch_size;
  return (epoch + later / steps_per_epoch()) * epoch_size + later % steps_per_epoch() * batch_size;
}

std::int64_t BatchPlan::steps_for(std::int64_t epochs) const {
  const std::int64_t epoch = (first_position + epoch_size - 1) / epoch_size;
  const std::int64_t rest = epoch * epoch_size - first_position;
  return first_step + (rest + batch_size - 1) / batch_size + (epochs - epoch) * steps_per_epoch();
}

std::vector<Slice> BatchPlan::slices(std::int64_t step) const {
  const std::int64_t total = samples(step);
  const std::int64_t micro = std::min(micro_batch_size, total);
  std::vector<Slice> mine;
  for (std::int64_t round = 0; round * ranks * micro < total; ++round) {
    const std::int64_t number = round * ranks + rank;
    const std::int64_t count = std::clamp<std::int64_t>(total - number * micro, 0, micro);
    mine.push_back({position(step) + number * micro, count, number});
  }
  return mine;
}

}  // namespace trainyard::host
