// Loops whose work is shared among the compute threads.
#pragma once

#include <ATen/Parallel.h>

#include <atomic>
#include <vector>

namespace trainyard::layers {

/// Calls `visit(job, thread)` for each of `count` jobs, with a thread for every `grain` of them.
/// Each thread starts on a run of its own, whose data it probably has in its cache, and then helps
/// the others, since a core may be slower or be shared. So no result may depend on `thread`, which
/// only serves to choose scratch memory.
template <class Visit>
void share_out(std::int64_t count, std::int64_t grain, const Visit& visit) {
  using I = std::int64_t;
  const I threads = std::clamp<I>(count / grain, 1, at::get_num_threads());
  if (threads == 1 || at::in_parallel_region()) {
    for (I job = 0; job < count; ++job) visit(job, I{0});
    return;
  }
  struct alignas(64) Run {
    std::atomic<I> taken;
  };
  std::vector<Run> runs(threads);
  at::parallel_for(0, threads, 1, [&](I thread, I /*end*/) {
    for (I i = 0; i < threads; ++i) {
      const I run = (thread + i) % threads;
      const I first = count * run / threads, size = count * (run + 1) / threads - first;
      std::atomic<I>& taken = runs[run].taken;
      for (I next = taken; next < size && (next = taken++) < size; ++next)
        visit(first + next, thread);
    }
  });
}

}  // namespace trainyard::layers
