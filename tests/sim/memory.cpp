#include "memory.hpp"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <csignal>
#include <unordered_set>

#include "emulator/emulator.hpp"
#include "graphs.hpp"

namespace trainyard::sim {
namespace {

constexpr std::int64_t kGrain = 512;  // As PyTorch's allocator rounds.

struct Use {
  std::uintptr_t begin;
  std::uintptr_t end;
  Access access;
  Moment moment;
  std::string work;
};

struct Allocation {
  c10::Storage host;
  c10::Stream stream;  // Whose pool it returns to.
  std::vector<Use> uses;
  std::unordered_set<c10::Stream> recorded;
  std::weak_ptr<Pool> pool;
  bool is_in_graph = false;
  bool is_free = false;  // It is only on its way to a graph's own memory.

  std::uintptr_t begin() const { return reinterpret_cast<std::uintptr_t>(host.data()) - kShift; }
  std::int64_t charged() const {
    return is_free ? 0 : (static_cast<std::int64_t>(host.nbytes()) + kGrain - 1) / kGrain * kGrain;
  }
};

std::int64_t capacity_of(c10::DeviceIndex device) {
  static const std::int64_t usual = setting("TRAINYARD_SIM_MEMORY", std::int64_t{80} << 30);
  return setting(("TRAINYARD_SIM_MEMORY_" + std::to_string(device)).c_str(), usual);
}

struct Ledger {
  std::map<std::uintptr_t, Allocation*, std::greater<>> allocations;
  std::map<c10::DeviceIndex, c10::CachingAllocator::Stat> bytes;
  std::map<const char*, std::size_t, std::greater<>> pinned;
  std::map<c10::DeviceIndex, std::int64_t> reserved;  // By pools, beyond their live tensors.
  std::shared_ptr<Pool> capture_pool;
  std::map<std::uintptr_t, std::string> before_capture;
  std::int64_t capture_peak = 0;
  bool is_replaying = false;
};

Ledger& ledger() {
  static auto* const instance = new Ledger;
  return *instance;
}

}  // namespace

struct Pool {
  c10::DeviceIndex device;
  std::vector<std::unique_ptr<Allocation>> freed;
  std::int64_t reserved = 0;

  ~Pool() {
    const auto lock = hold();
    for (const auto& allocation : freed) ledger().allocations.erase(allocation->begin());
    ledger().reserved[device] -= reserved;
  }
};

namespace {

Allocation* allocation_at(const void* address) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  const auto found = ledger().allocations.lower_bound(at);
  const bool inside =
      found != ledger().allocations.end() && at < found->first + found->second->host.nbytes();
  return inside ? found->second : nullptr;
}

// Captured work does not really run, so it does not really touch anything.
bool note_captured_use(const Allocation& allocation) {
  if (!is_capturing()) return false;
  if (allocation.pool.lock() != ledger().capture_pool) {
    ledger().before_capture.try_emplace(allocation.begin(),
                                        static_cast<const char*>(allocation.host.data()),
                                        allocation.host.nbytes());
  }
  return true;
}

std::int64_t free_bytes(c10::DeviceIndex device) {
  const auto& pool = ledger().capture_pool;
  return capacity_of(device) - ledger().bytes[device].current - ledger().reserved[device] +
         (pool ? pool->reserved : 0);
}

// The next allocation on its stream could get this memory, and write to it at once.
void release(void* context) {
  const auto lock = hold();
  std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(context));
  const std::shared_ptr<Pool> pool = allocation->pool.lock();
  for (const Use& use : allocation->uses) {
    if (allocation->is_in_graph || precedes(use.moment, allocation->stream) ||
        allocation->recorded.contains(use.moment.stream))
      continue;
    die(c10::str("a tensor was freed while ", use.work, " on ", use.moment.stream,
                 " may still use it (at ", call_site(),
                 "); wait for that stream, or call record_stream"));
  }
  ledger().before_capture.erase(allocation->begin());
  auto& bytes = ledger().bytes[allocation->stream.device_index()];
  bytes.decrease(allocation->charged());
  note_memory(bytes.current);
  if (pool) {
    pool->freed.push_back(std::move(allocation));
  } else {
    ledger().allocations.erase(allocation->begin());
  }
}

void check_room(std::size_t wanted, at::Device device) {
  const auto lock = hold();
  if (ledger().is_replaying) return;
  const std::int64_t left = free_bytes(device.index());
  const auto size = c10::CachingAllocator::format_size;
  TORCH_CHECK_WITH(OutOfMemoryError, std::cmp_less_equal(wanted, left),
                   "CUDA out of memory. Tried to allocate ", size(wanted), ". GPU ",
                   int{device.index()}, " has a total capacity of ",
                   size(capacity_of(device.index())), " of which ", size(left),
                   " is free. This GPU is simulated.");
}

struct DeviceAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    const at::Device device = resolved(at::kCUDA);
    check_room(bytes, device);
    if (is_dry()) return adopt(untouched_zeros(bytes), device);
    c10::Storage host({}, static_cast<std::int64_t>(bytes), c10::GetDefaultCPUAllocator());
    if (bytes > 0) std::memset(host.mutable_data(), 0xFF, bytes);
    return adopt(std::move(host), device);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(host_address(to), host_address(from), bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    record_stream(data.get(), stream);
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const auto lock = hold();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.reserved_bytes[0] = ledger().bytes[device];
    return stats;
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex device) override {
    const auto lock = hold();
    return {free_bytes(device), capacity_of(device)};
  }
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    ledger().bytes[device].reset_accumulated();
  }
  void resetPeakStats(c10::DeviceIndex device) override { ledger().bytes[device].reset_peak(); }
};

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const auto lock = hold();
    if (data != nullptr) ledger().pinned[static_cast<char*>(data)] = bytes;
    const auto unpin = [](void* pinned) {
      const auto lock = hold();
      ledger().pinned.erase(static_cast<char*>(pinned));
      c10::free_cpu(pinned);
    };
    return {data, data, unpin, at::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

void explain_segmentation_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (allocation_at(info->si_addr) != nullptr)
    die("the host read or wrote device memory (at " + call_site() + "); copy the tensor first");
}

}  // namespace

c10::Allocator* device_allocator() {
  static auto* const instance = new DeviceAllocator;
  return instance;
}

c10::Allocator* pinned_allocator() {
  static auto* const instance = new PinnedAllocator;
  return instance;
}

bool is_pinned(const void* address) {
  const auto lock = hold();
  const auto* at = static_cast<const char*>(address);
  const auto found = ledger().pinned.lower_bound(at);
  return found != ledger().pinned.end() && at < found->first + found->second;
}

c10::Storage untouched_zeros(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  madvise(pages, bytes, MADV_NOHUGEPAGE);
  const auto unmap = [bytes](void* address) { munmap(address, bytes + 1); };
  return {{}, bytes, c10::InefficientStdFunctionContext::makeDataPtr(pages, unmap, at::kCPU)};
}

c10::DataPtr adopt(c10::Storage host, at::Device device) {
  if (host.nbytes() == 0) return {nullptr, device};
  const auto lock = hold();
  check_room(host.nbytes(), device);
  auto* allocation = new Allocation{std::move(host), current_stream(device)};
  const std::uintptr_t begin = allocation->begin();
  allocation->is_free = ledger().is_replaying;
  allocation->is_in_graph = is_capturing();
  if (allocation->is_in_graph) {
    allocation->pool = ledger().capture_pool;
  } else {
    // Its stream may not be done with the memory's last owner.
    allocation->uses.push_back({begin, begin + allocation->host.nbytes(), Access::write,
                                enqueue(allocation->stream), "the work that made it"});
  }
  ledger().allocations[begin] = allocation;
  auto& bytes = ledger().bytes[device.index()];
  bytes.increase(allocation->charged());
  note_memory(bytes.current);
  ledger().capture_peak = std::max(ledger().capture_peak, bytes.current);
  return {std::bit_cast<void*>(begin), allocation, release, device};
}

void* host_address(const void* address) {
  if (address == nullptr) return nullptr;
  return std::bit_cast<void*>(reinterpret_cast<std::uintptr_t>(address) + kShift);
}

at::Device device_at(const void* address) {
  const auto lock = hold();
  const Allocation* allocation = allocation_at(address);
  if (allocation == nullptr) refuse("an address is not on any device");
  return allocation->stream.device();
}

void touch(const void* address, std::size_t bytes, Access access, const Moment& moment,
           const std::string& work) {
  if (bytes == 0) return;
  const auto lock = hold();
  Allocation* allocation = allocation_at(address);
  if (allocation == nullptr) refuse(work + " uses memory that was freed, or is not on a device");
  if (note_captured_use(*allocation)) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const Use now{begin, begin + bytes, access, moment, work};
  std::erase_if(allocation->uses, [&](const Use& before) {
    const bool overlaps = before.begin < now.end && now.begin < before.end;
    const bool conflicts = access == Access::write || before.access == Access::write;
    if (overlaps && conflicts && !precedes(before.moment, moment.stream)) {
      refuse(c10::str(work, " on ", moment.stream, " uses a tensor without waiting for ",
                      before.work, " on ", before.moment.stream));
    }
    const bool repeats = before.moment.stream == moment.stream && before.access == access &&
                         now.begin <= before.begin && before.end <= now.end;
    return repeats || is_over(before.moment);
  });
  allocation->uses.push_back(now);
}

void record_stream(const void* address, c10::Stream stream) {
  const auto lock = hold();
  if (Allocation* allocation = allocation_at(address)) allocation->recorded.insert(stream);
}

std::pair<std::uintptr_t, std::uintptr_t> extent_at(std::uintptr_t address) {
  const auto lock = hold();
  const Allocation* allocation = allocation_at(std::bit_cast<void*>(address));
  if (allocation == nullptr) return {};
  note_captured_use(*allocation);
  return {allocation->begin(), allocation->begin() + allocation->host.nbytes()};
}

std::shared_ptr<Pool> make_pool(at::Device device) {
  auto pool = std::make_shared<Pool>();
  pool->device = device.index();
  return pool;
}

void begin_capture(const std::shared_ptr<Pool>& pool) {
  const auto lock = hold();
  ledger().capture_pool = pool;
  ledger().capture_peak = ledger().bytes[pool->device].current;
}

void end_capture(c10::Stream stream) {
  const auto lock = hold();
  for (const auto& [begin, contents] : std::exchange(ledger().before_capture, {}))
    std::ranges::copy(contents, static_cast<char*>(host_address(std::bit_cast<void*>(begin))));
  const std::shared_ptr<Pool> pool = std::exchange(ledger().capture_pool, nullptr);
  const std::int64_t more = std::max<std::int64_t>(
      0, ledger().capture_peak - ledger().bytes[stream.device_index()].current - pool->reserved);
  pool->reserved += more;
  ledger().reserved[pool->device] += more;
}

void begin_replay(const Pool& pool) {
  const auto lock = hold();
  note_memory(ledger().bytes[pool.device].current + pool.reserved);
  ledger().is_replaying = true;
}

void end_replay() { ledger().is_replaying = false; }

void install_memory() {
  c10::SetAllocator(at::kCUDA, device_allocator());
  struct sigaction action{};
  action.sa_sigaction = explain_segmentation_fault;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;  // Any other fault then recurs, and is fatal.
  sigaction(SIGSEGV, &action, nullptr);
}

}  // namespace trainyard::sim
