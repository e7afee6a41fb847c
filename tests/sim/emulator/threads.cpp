// A warp runs as far as it can before the next one begins, so a missing barrier shows as a value
// that is stale or was never written.
#include <numeric>
#include <random>

#include "platform.hpp"

#if defined(TRAINYARD_WITH_ASAN)
#include <sanitizer/common_interface_defs.h>
#endif

// Saves this stack's registers and its pointer, and goes on with the other stack. swapcontext would
// make a system call each time, and a kernel switches millions of times.
extern "C" void trainyard_switch_stacks(void** save, void* other);
asm(R"(
  .text
trainyard_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

namespace trainyard::cuda {

Running running;

namespace {

constexpr std::size_t kStackWords = (8 << 10) + 40;  // Not a power of two, for the CPU's caches.

enum class State : std::uint8_t { ready, at_barrier, in_exchange, done };

struct Thread {
  State state = State::ready;
  void** stack = nullptr;  // Null until it begins.
  void* pointer = nullptr;
};

struct Block {
  const sim::Grid* grid = nullptr;
  Entry entry = nullptr;
  float* shared = nullptr;
  std::vector<Thread> threads;
  std::vector<void**> free_stacks;
  void* scheduler = nullptr;
  const void* scheduler_stack = nullptr;
  std::size_t scheduler_bytes = 0;
  std::array<unsigned, kWarp> given{}, seen{};
  const char* fault = nullptr;
} block;

void switch_stacks(void** save, void* other, [[maybe_unused]] const void* stack,
                   [[maybe_unused]] std::size_t bytes) {
#if defined(TRAINYARD_WITH_ASAN)
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, stack, bytes);
  trainyard_switch_stacks(save, other);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
#else
  trainyard_switch_stacks(save, other);
#endif
}

void yield(State state) {
  Thread& thread = block.threads[running.thread];
  thread.state = state;
  switch_stacks(&thread.pointer, block.scheduler, block.scheduler_stack, block.scheduler_bytes);
}

void begin_thread() {
#if defined(TRAINYARD_WITH_ASAN)
  __sanitizer_finish_switch_fiber(nullptr, &block.scheduler_stack, &block.scheduler_bytes);
#endif
  block.entry(block.grid->arguments, block.shared);
  yield(State::done);
}

void resume(unsigned number) {
  Thread& thread = block.threads[number];
  if (thread.stack == nullptr) {
    if (block.free_stacks.empty()) block.free_stacks.push_back(new void*[kStackWords]);
    thread.stack = block.free_stacks.back();
    block.free_stacks.pop_back();
    void** top = thread.stack + kStackWords - 2;  // Aligned as after a call.
    *top = reinterpret_cast<void*>(begin_thread);
    thread.pointer = static_cast<void*>(top - 6);
  }
  running.thread = number;
  switch_stacks(&block.scheduler, thread.pointer, static_cast<void*>(thread.stack),
                kStackWords * sizeof(void*));
  if (thread.state == State::done) block.free_stacks.push_back(thread.stack);
}

std::vector<unsigned> in_order(unsigned count, std::uint64_t order) {
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == 1) std::ranges::reverse(numbers);
  if (order > 1) std::ranges::shuffle(numbers, std::minstd_rand(order));
  return numbers;
}

// Returns the state that all of the warp's threads end in.
State run_warp(unsigned first, const std::vector<unsigned>& lanes) {
  while (true) {
    for (const unsigned lane : lanes) {
      if (block.fault == nullptr) resume(first + lane);
    }
    const State state = block.threads[first].state;
    for (const unsigned lane : lanes) {
      if (block.fault == nullptr && block.threads[first + lane].state != state)
        block.fault = "a barrier or a shuffle that only some threads of a warp reach";
    }
    if (block.fault != nullptr || state != State::in_exchange) return state;
    block.seen = block.given;
  }
}

void run_block(const std::vector<unsigned>& warps, const std::vector<unsigned>& lanes) {
  block.threads.assign(running.threads, {});
  for (std::size_t done = 0; done < warps.size() && block.fault == nullptr;) {
    for (const unsigned warp : warps) done += run_warp(warp * kWarp, lanes) == State::done ? 1 : 0;
    if (block.fault == nullptr && done % warps.size() != 0)
      block.fault = "a barrier that only some warps reach";
  }
}

}  // namespace

void barrier() {
  if (block.grid->ignores_barriers) {
    exchange_in_warp(0);
  } else {
    yield(State::at_barrier);
  }
}

const unsigned* exchange_in_warp(unsigned value) {
  block.given[running.thread % kWarp] = value;
  yield(State::in_exchange);
  return block.seen.data();
}

void fail(const char* fault) {
  block.fault = fault;
  yield(State::done);
  std::abort();
}

sim::Extent allocation_at(std::uintptr_t address) { return block.grid->allocation_at(address); }

}  // namespace trainyard::cuda

namespace trainyard::sim {

std::size_t size_of_arguments(const std::string& kernel) {
  const cuda::Compiled* found = cuda::compiled(kernel);
  return found == nullptr ? 0 : found->argument_bytes;
}

Outcome emulate(const Grid& grid) {
  using cuda::block;
  if (grid.blocks == 0 || grid.threads == 0 || grid.threads % cuda::kWarp != 0 ||
      grid.threads > cuda::kMostThreads)
    return {"an invalid number of blocks or threads"};
  const cuda::Compiled& kernel = *cuda::compiled(grid.kernel);
  std::vector<float> shared(kernel.shared_words);
  cuda::running = {0, grid.threads, 0, grid.blocks};
  block.grid = &grid;
  block.entry = kernel.entry;
  block.shared = shared.data();
  block.fault = nullptr;
  const std::vector<unsigned> warps = cuda::in_order(grid.threads / cuda::kWarp, grid.order);
  const std::vector<unsigned> lanes = cuda::in_order(cuda::kWarp, grid.order);
  // In long runs, so that a large kernel still goes through memory in order.
  constexpr unsigned kMostRuns = 64;
  const unsigned each = (grid.blocks + kMostRuns - 1) / kMostRuns;
  for (const unsigned run : cuda::in_order(kMostRuns, grid.order)) {
    for (unsigned i = run * each; i < std::min(grid.blocks, (run + 1) * each); ++i) {
      cuda::running.block = i;
      std::memset(shared.data(), 0xFF, shared.size() * sizeof(float));
      if (block.fault == nullptr && i % grid.every == 0) cuda::run_block(warps, lanes);
    }
  }
  return {block.fault != nullptr ? block.fault : "", std::move(cuda::running.traffic)};
}

}  // namespace trainyard::sim
