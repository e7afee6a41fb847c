// Streams and events. All work is done at once, on the CPU. Beside it, vector clocks record what a
// real GPU would guarantee to be finished, so that anything which relies on more can be refused.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include "counts.hpp"

namespace trainyard::sim {

/// A piece of work in a stream's queue. Tickets count up over all streams.
struct Moment {
  c10::Stream stream;
  std::int64_t ticket;
};

c10::DeviceIndex device_count();
/// With the current index in place of none. Throws if there is no such device.
at::Device resolved(at::Device device);
c10::Stream current_stream(at::Device device);
/// The inverse of c10::Stream::native_handle.
SIM_API c10::Stream stream_of(void* handle);

/// Adds work to a stream.
SIM_API Moment enqueue(c10::Stream stream);
/// Whether work that is added to `stream` now is sure to begin after `moment` has ended.
bool precedes(const Moment& moment, c10::Stream stream);
/// Whether the host has waited for it.
bool is_over(const Moment& moment);
/// The host waits until the stream is idle. This counts as a synchronisation.
void synchronize(c10::Stream stream, const std::string& why);

/// A copy from pinned memory. The source must stay unchanged until the host has waited for it.
void begin_upload(const Moment& moment, const at::Tensor& source);
/// A copy to pinned memory. The target holds rubbish until the host has waited for it.
void begin_download(const Moment& moment, const at::Tensor& target, const at::Tensor& values);

void install_streams();

}  // namespace trainyard::sim
