#include "data/order.hpp"

#include <algorithm>

namespace trainyard::host {

SampleOrder::SampleOrder(std::int64_t size, Random key, const std::vector<std::int64_t>& blocks)
    : size_(size), shuffled_(true), key_(key) {
  if (!blocks.empty()) starts_.push_back(0);
  for (const std::int64_t block : blocks) starts_.push_back(starts_.back() + block);
}

std::int64_t SampleOrder::index_at(std::int64_t position) {
  if (own_) return own_(position);
  const std::int64_t pass = position / size_;
  const std::int64_t offset = position % size_;
  if (!shuffled_) return offset;
  const Random key = key_.fork(pass);
  if (starts_.empty()) return permute(offset, size_, key);

  const auto blocks = static_cast<std::int64_t>(starts_.size()) - 1;
  const auto size_of = [&](std::int64_t block) { return starts_[block + 1] - starts_[block]; };
  if (pass != pass_) {
    pass_ = pass;
    dealt_.assign(1, 0);
    for (std::int64_t i = 0; i < blocks; ++i)
      dealt_.push_back(dealt_.back() + size_of(permute(i, blocks, key)));
  }
  turn_ = std::ranges::upper_bound(dealt_, offset) - dealt_.begin() - 1;
  const std::int64_t block = permute(turn_, blocks, key);
  return starts_[block] +
         permute(offset - dealt_[turn_], size_of(block), key.fork("block").fork(block));
}

std::optional<std::int64_t> SampleOrder::next_block() const {
  const std::int64_t blocks = std::ssize(starts_) - 1;
  if (pass_ < 0 || turn_ + 1 >= blocks) return std::nullopt;
  return starts_[permute(turn_ + 1, blocks, key_.fork(pass_))];
}

}  // namespace trainyard::host
