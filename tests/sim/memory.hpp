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

/// Host memory for a dry run. A page takes no room until it is written.
c10::Storage untouched_zeros(std::size_t bytes);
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

/// The addresses of the allocation around this one, for a kernel that is about to use it.
std::pair<std::uintptr_t, std::uintptr_t> extent_at(std::uintptr_t address);

/// The memory of graphs. What is allocated during a capture keeps its address, and the most that
/// was in use then stays reserved, for as long as the pool lives.
struct Pool;
std::shared_ptr<Pool> make_pool(at::Device device);
void begin_capture(const std::shared_ptr<Pool>& pool);
/// Undoes what the captured work has written outside the pool.
void end_capture(c10::Stream stream);
void begin_replay(const Pool& pool);
void end_replay();

void install_memory();

}  // namespace trainyard::sim
