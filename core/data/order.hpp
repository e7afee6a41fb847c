// Which sample stands at which position of a run, and which positions make which micro-batch.
// All of it is arithmetic, so a resume starts anywhere without reading what came before.
#pragma once

#include <cstdint>
#include <vector>

#include "trainyard/random.hpp"

namespace trainyard::host {

/// An endless stream of passes over a dataset, each in an order of its own.
class SampleOrder {
 public:
  /// In the dataset's own order.
  explicit SampleOrder(std::int64_t size) : size_(size) {}
  /// Shuffled. With `blocks` (their sizes), it shuffles the blocks, and within each block.
  SampleOrder(std::int64_t size, Random key, const std::vector<std::int64_t>& blocks = {});

  std::int64_t index_at(std::int64_t position);

 private:
  std::int64_t size_;
  bool shuffled_ = false;
  Random key_;
  std::vector<std::int64_t> starts_;  // Of the blocks in the dataset, and its end.
  std::vector<std::int64_t> dealt_;   // The same in the order of `pass_`.
  std::int64_t pass_ = -1;
};

/// The positions of one micro-batch. One of no samples stands for filler.
struct Slice {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t number = 0;  // Within its update, over all ranks.
};

/// Cuts epochs into updates and updates into micro-batches, and only then deals them to ranks.
struct BatchPlan {
  std::int64_t epoch_size = 1;
  std::int64_t batch_size = 1;
  std::int64_t micro_batch_size = 1;
  int rank = 0;
  int ranks = 1;

  std::int64_t steps_per_epoch() const { return (epoch_size + batch_size - 1) / batch_size; }
  /// The samples before update `step`, which counts from 0.
  std::int64_t position(std::int64_t step) const;
  std::int64_t samples(std::int64_t step) const { return position(step + 1) - position(step); }
  /// This rank's part of an update; every rank gets equally many.
  std::vector<Slice> slices(std::int64_t step) const;
};

}  // namespace trainyard::host
