// Small copies to and from the device that do not wait for the work queued on it.
#pragma once

#include <ATen/ATen.h>
#include <c10/core/Event.h>

#include <optional>
#include <vector>

namespace trainyard::host {

at::Tensor upload(const at::Tensor& tensor, at::Device device);
/// As float64.
at::Tensor upload(const std::vector<double>& numbers, at::Device device);

/// Numbers on their way to the host.
class Readback {
 public:
  /// `numbers` is float64, contiguous, and not written again.
  explicit Readback(const at::Tensor& numbers);

  /// Waits for the work that was queued before the copy, and for no later work.
  std::vector<double> get() const;

 private:
  at::Tensor copy_;
  std::optional<c10::Event> arrived_;
};

}  // namespace trainyard::host
