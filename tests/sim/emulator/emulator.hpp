// Runs the source of Trainyard's CUDA kernels on the CPU. Each thread of a block has its own stack,
// and runs until it meets a barrier or a shuffle. It knows nothing of LibTorch.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace trainyard::sim {

/// A device address is a host address less this. Linux maps nothing there.
constexpr std::uintptr_t kShift = std::uintptr_t{1} << 46;

struct Extent {
  std::uintptr_t begin = UINTPTR_MAX;
  std::uintptr_t end = 0;
};

/// What a kernel did to one allocation.
struct Traffic {
  Extent allocation;
  struct {
    Extent extent;
    std::uint64_t bytes = 0;
  } read, written;
};

struct Grid {
  std::string kernel;
  const void* arguments;
  unsigned blocks;
  unsigned threads;
  /// Of blocks, warps and lanes: 0 is ascending, 1 is descending, and any other seeds a shuffle.
  std::uint64_t order;
  bool ignores_barriers;
  unsigned every;  // Only one block in so many runs.
  /// The allocation around a device address, or an empty extent.
  std::function<Extent(std::uintptr_t)> allocation_at;
};

struct Outcome {
  std::string fault;  // Empty if it ran to its end.
  std::vector<Traffic> traffic;
};

/// 0 if there is no such kernel.
__attribute__((visibility("default"))) std::size_t size_of_arguments(const std::string& kernel);
/// One thread at a time may call it.
__attribute__((visibility("default"))) Outcome emulate(const Grid& grid);

}  // namespace trainyard::sim
