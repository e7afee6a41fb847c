#include "system/transfer.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace trainyard::host {
namespace {

constexpr std::size_t kMostPinnedBytes = 256 << 20;

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

at::Tensor upload_numbers(const std::vector<double>& numbers, at::Device device) {
  return from_host(device, [numbers] { return Tensors{at::tensor(numbers, at::kDouble)}; })[0];
}

BatchUploader::BatchUploader(at::Device device) {
  if (!device.is_cpu())
    stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

Tensors BatchUploader::operator()(Tensors tensors) const {
  if (!stream_ || tensors.empty()) return tensors;
  const c10::impl::VirtualGuardImpl backend(stream_->device_type());
  const c10::Stream user = backend.getStream(stream_->device());
  const c10::StreamGuard guard(*stream_);
  for (at::Tensor& tensor : tensors) {
    tensor = upload(tensor, stream_->device());
    backend.recordDataPtrOnStream(tensor.storage().data_ptr(), user);
  }
  c10::Event arrived(stream_->device_type());
  arrived.record(*stream_);
  arrived.block(user);
  return tensors;
}

at::Tensor Downloads::add(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  const at::Tensor copy =
      at::empty(tensor.sizes(), at::dtype(tensor.scalar_type()).pinned_memory(true));
  copy.copy_(tensor, /*non_blocking=*/true);
  if (!arrived_) arrived_.emplace(tensor.device().type());
  arrived_->record(current_stream(tensor.device()));
  return copy;
}

void Downloads::wait() const {
  if (arrived_) arrived_->synchronize();
}

Readback::Readback(const at::Tensor& numbers) : copy_(download_.add(numbers)) {}

std::vector<double> Readback::get() const {
  download_.wait();
  const auto* first = copy_.const_data_ptr<double>();
  return {first, first + copy_.numel()};
}

void for_each_on_host(std::size_t count, const std::function<at::Tensor(std::size_t)>& make,
                      const std::function<void(std::size_t, const at::Tensor&)>& visit) {
  Downloads downloads;
  Tensors copies;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const at::Tensor tensor = make(i);
    bytes += copies.emplace_back(downloads.add(tensor)).nbytes();
    const bool is_alone = tensor.is_cpu() && copies.size() == 1;
    if (!is_alone && bytes < kMostPinnedBytes && i + 1 < count) continue;
    downloads.wait();
    for (std::size_t j = 0; j < copies.size(); ++j) visit(i + 1 - copies.size() + j, copies[j]);
    copies.clear();
    bytes = 0;
  }
}

}  // namespace trainyard::host
