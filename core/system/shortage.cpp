#include "system/shortage.hpp"

#include <algorithm>
#include <array>

#include "trainyard/error.hpp"

namespace trainyard::host {
namespace {

constexpr std::string_view kMemory =
    "The machine ran out of memory. Lower run.micro_batch_size or run.workers, set recompute = "
    "true on the model, or give the job more memory.";
constexpr std::string_view kDisk =
    "The disk or your quota on it is full. Make room, or put run.dir or TRAINYARD_CACHE elsewhere.";
constexpr std::string_view kStorage = "The storage failed. Check the disk or the network's mount.";

struct Shortage {
  std::string_view sign;
  std::string_view advice;
};

constexpr std::array kShortages{
    Shortage{"std::bad_alloc", kMemory},
    Shortage{"Cannot allocate memory", kMemory},
    Shortage{"can't allocate memory", kMemory},
    Shortage{"Insufficient memory", kMemory},
    Shortage{"malloc of size", kMemory},
    Shortage{"MemoryError", kMemory},
    Shortage{"No space left on device", kDisk},
    Shortage{"Disk quota exceeded", kDisk},
    Shortage{"File too large", "A file reached the limit on its size. Raise `ulimit -f`."},
    Shortage{"Too many open files", "The process ran out of file descriptors. Raise `ulimit -n`."},
    Shortage{"Input/output error", kStorage},
    Shortage{"Stale file handle", kStorage},
};

const Shortage* shortage_in(std::string_view message) {
  const auto* found = std::ranges::find_if(kShortages, [&](const Shortage& shortage) {
    return message.find(shortage.sign) != std::string_view::npos;
  });
  return found == kShortages.end() ? nullptr : found;
}

}  // namespace

bool is_machine_fault(const std::exception& error) {
  return dynamic_cast<const MachineError*>(&error) != nullptr ||
         shortage_in(error.what()) != nullptr;
}

std::string with_shortage(std::string message) {
  const Shortage* shortage = shortage_in(message);
  if (shortage != nullptr && message.find(shortage->advice) == std::string::npos)
    message.append("\n  ").append(shortage->advice);
  return message;
}

}  // namespace trainyard::host
