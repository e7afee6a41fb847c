#include "halved_weights.hpp"

#include <ATen/ATen.h>

namespace trainyard::layers {
namespace {

constexpr std::int64_t kLeastElements = 1 << 16;
constexpr int kUsesBeforeCopy = 3;  // A few tokens would not repay it.

thread_local HalvedWeights* current = nullptr;

bool has_empty_halves(const at::Tensor& weight) {
  constexpr std::int64_t kRun = 4096;
  const auto* bits = static_cast<const std::uint32_t*>(weight.const_data_ptr());
  for (std::int64_t at = 0; at < weight.numel(); at += kRun) {
    const std::uint32_t* end = bits + std::min(weight.numel(), at + kRun);
    if ((std::reduce(bits + at, end, 0U, std::bit_or()) & 0xffff) != 0) return false;
  }
  return true;
}

}  // namespace

HalvedWeights::HalvedWeights() : before_(std::exchange(current, this)) {}
HalvedWeights::~HalvedWeights() { current = before_; }

const std::uint16_t* exact_halves(const at::Tensor& weight) {
  if (current == nullptr || weight.numel() < kLeastElements || !weight.is_contiguous())
    return nullptr;
  // The weak pointer keeps a passing tensor's address from being used again.
  HalvedWeights::Entry& entry = current->entries_
                                    .try_emplace(weight.unsafeGetTensorImpl(),
                                                 decltype(entry.weight)(weight.getIntrusivePtr()))
                                    .first->second;
  if (++entry.uses == kUsesBeforeCopy && has_empty_halves(weight))
    entry.copy = weight.to(at::kBFloat16);
  return entry.copy.defined() ? static_cast<const std::uint16_t*>(entry.copy.const_data_ptr())
                              : nullptr;
}

}  // namespace trainyard::layers
