// What the simulated device counts in each update, and where in the program it happened.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

// For the few functions that the stand-in for NCCL calls.
#define SIM_API __attribute__((visibility("default")))

namespace trainyard::sim {

/// Guards all of the simulator's state.
std::unique_lock<std::recursive_mutex> hold();

enum class Count : std::uint8_t { ops, syncs, pageable_uploads, bytes_moved };

void count(Count kind, const std::string& what, std::int64_t times = 1);
/// Adds to a figure under "kernels", such as how often attention used the flash kernel.
SIM_API void note_kernel(const std::string& what, std::int64_t amount = 1);
/// Reports how many bytes of device memory are in use now.
void note_memory(std::int64_t bytes);
/// The number of the update that the host is working on, or 0 before the first.
std::int64_t current_update();

/// The innermost profiler scope and Trainyard function of this thread: "model.lm, in
/// Llama::forward".
std::string call_site();

/// While a graph replays, this stands for the call site: where the work was captured.
std::string& replayed_site();
/// Whether there is a file for the counts.
bool is_counting();
/// Whether to skip the arithmetic of LibTorch's operators on large tensors, whose results are
/// zeros.
bool is_dry();

/// Throws an error that says where the fault happened.
[[noreturn]] void refuse(const std::string& fault);
/// The same from places that cannot throw. It ends the process with status 1.
[[noreturn]] void die(const std::string& fault);

/// A number from the environment.
std::int64_t setting(const char* variable, std::int64_t fallback);

/// Follows the training loop through its profiler scopes, and writes the counts at the end.
void install_counts();

}  // namespace trainyard::sim
