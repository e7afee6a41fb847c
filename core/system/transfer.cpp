#include "system/transfer.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace trainyard::host {

at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  if (device.is_cpu() || !tensor.is_cpu()) return tensor.to(device);
  return tensor.pin_memory().to(device, /*non_blocking=*/true);
}

at::Tensor upload(const std::vector<double>& numbers, at::Device device) {
  return upload(at::tensor(numbers, at::kDouble), device);
}

Readback::Readback(const at::Tensor& numbers) : copy_(numbers) {
  if (numbers.is_cpu()) return;
  copy_ = at::empty(numbers.sizes(), at::TensorOptions(at::kDouble).pinned_memory(true));
  copy_.copy_(numbers, /*non_blocking=*/true);
  const at::Device device = numbers.device();
  arrived_.emplace(device.type())
      .record(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

std::vector<double> Readback::get() const {
  if (arrived_) arrived_->synchronize();
  const auto* first = copy_.const_data_ptr<double>();
  return {first, first + copy_.numel()};
}

}  // namespace trainyard::host
