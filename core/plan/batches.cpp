#include "plan/batches.hpp"

#include <algorithm>

namespace trainyard::host {

std::int64_t BatchPlan::position(std::int64_t step) const {
  return step / steps_per_epoch() * epoch_size + step % steps_per_epoch() * batch_size;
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
