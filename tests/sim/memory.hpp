// Device memory and pinned memory. A device address is a host address moved into a range where
// nothing is mapped, so the host cannot read it.
#pragma once

#include <c10/core/Storage.h>

#include "streams.hpp"

namespace trainyard::sim {

/// It allocates on the current device and stream, and fills new memory with NaNs.
c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);

/// Turns memory that a CPU kernel has filled into device memory.
c10::DataPtr adopt(c10::Storage host, at::Device device);
/// Where the bytes of a device address really are.
SIM_API void* host_address(const void* address);
at::Device device_at(const void* address);

enum class Access : std::uint8_t { read, write };

/// Notes that work uses these bytes. Throws if another stream may still be using them.
SIM_API void touch(const void* address, std::size_t bytes, Access access, const Moment& moment,
                   const std::string& work);
/// Lets the memory be freed while that stream uses it.
void record_stream(const void* address, c10::Stream stream);

void install_memory();

}  // namespace trainyard::sim
