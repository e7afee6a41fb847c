#include "train/machine.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <sched.h>
#include <sys/resource.h>
#include <torch/cuda.h>
#include <unistd.h>

#include "system/allocator.hpp"
#include "system/threads.hpp"

namespace trainyard::host {
namespace {

// Emulated bfloat16 is up to a hundred times slower than float32.
bool has_native_bf16(at::Device device) {
  // True from compute capability 8.0 on; ATen offers no plainer question without CUDA's headers.
  if (device.is_cuda()) return at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8();
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

// Equal for ranks that compete for the same cores.
std::string cores_of_this_process() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return host.data() + std::string(reinterpret_cast<const char*>(&cores), sizeof cores);
}

}  // namespace

at::Device choose_device(const Value& run, const Placement& placement) {
  const std::string& wanted = run["device"].as_text();
  if (wanted == "cpu" || (wanted == "auto" && !torch::cuda::is_available())) return at::kCPU;
  const int count = static_cast<std::uint8_t>(torch::cuda::device_count());
  // A launcher may show each rank only its own GPU.
  int index = placement.launcher == "srun" && count == 1 ? 0 : placement.local_rank;
  if (wanted.starts_with("cuda:")) index = std::stoi(wanted.substr(5));
  if (index >= count) {
    raise_fault(run["device"], "run.device",
                fmt::format("there is no cuda:{}: this process sees {} GPUs", index, count),
                at::hasCUDA() ? "use fewer ranks on this host, or set it to cpu"
                              : "this LibTorch has no CUDA, or there is no driver; set it to cpu");
  }
  at::accelerator::setDeviceIndex(static_cast<c10::DeviceIndex>(index));
  return {at::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

Machine set_up_machine(const RunKeys& run, at::Device device, Group& group) {
  Machine machine{device, run.precision};
  if (run.precision == "auto") {
    const bool everywhere = group.sum({has_native_bf16(device) ? 0.0 : 1.0}).front() == 0;
    machine.precision = everywhere ? "bf16" : device.is_cuda() ? "fp16" : "fp32";
  } else if (run.precision == "bf16" && !has_native_bf16(device)) {
    warn(
        "this processor has no native bf16, which makes it very slow; consider run.precision = "
        "\"auto\"");
  }
  at::globalContext().setAllowTF32CuBLAS(machine.precision == "tf32" && device.is_cuda());
  if (machine.precision.ends_with("16"))
    machine.autocast = machine.precision == "bf16" ? at::kBFloat16 : at::kHalf;

  const std::string cores = cores_of_this_process();
  const auto sharers = static_cast<int>(std::ranges::count(group.gather(cores), cores));
  const bool preset = std::getenv("OMP_NUM_THREADS") != nullptr;  // Already meant per process.
  const int share = std::max(1, at::get_num_threads() / (preset ? 1 : sharers));
  machine.threads = static_cast<int>(run.threads.number.value_or(share));
  machine.workers = static_cast<int>(run.workers.number.value_or(std::clamp(share, 1, 16)));
  machine.lag = run.lag.number.value_or(device.is_cpu() ? 0 : 2);
  if (!set_threads_here(machine.threads)) at::set_num_threads(machine.threads);

  const bool deterministic =
      run.deterministic.index() == 0 ? std::get<bool>(run.deterministic) : device.is_cpu();
  if (deterministic && device.is_cuda()) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  at::globalContext().setDeterministicAlgorithms(deterministic, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // Gradient hooks issue collectives, which only the training thread may.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  use_caching_allocator();
  return machine;
}

std::int64_t peak_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace trainyard::host
