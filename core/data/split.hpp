// Which of a source's samples a dataset has, by its keys `split`, `host.split` and `limit`.
#pragma once

#include "plan/host_keys.hpp"
#include "trainyard/data.hpp"
#include "trainyard/paged.hpp"

namespace trainyard::host {

class Split {
 public:
  /// A `split` that is one number takes from the front for training and else from the back.
  Split(Dataset& source, const DatasetKeys& keys, bool trains, Random key);

  std::int64_t size() const { return size_; }
  std::int64_t source_size() const { return source_size_; }
  /// Whether the samples are in another order than the source's.
  bool scatters() const { return scatters_; }
  std::int64_t source_index(std::int64_t index) const;
  /// The source's indices of all its samples.
  PagedVector<std::int64_t> ascending() const;

 private:
  void cut_at_random(const Shares& shares, bool trains);
  void cut_by_keys(const Dataset& source, const Shares& shares, const SplitKeys& keys, bool trains);

  Random key_;
  std::int64_t source_size_;
  std::int64_t size_;
  bool scatters_ = false;
  std::int64_t first_ = 0;
  PagedVector<std::int64_t> members_;  // Empty unless keys chose them.
};

}  // namespace trainyard::host
