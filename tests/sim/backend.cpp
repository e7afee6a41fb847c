// Preloaded into a program that uses a LibTorch for CPUs, this registers itself as CUDA.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "launch.hpp"

namespace trainyard::sim {
namespace {

// It draws as the CPU's generator does, so that a run with dropout can follow the CPU's.
struct DeviceGenerator final : c10::GeneratorImpl {
  explicit DeviceGenerator(at::Device device)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  void set_current_seed(std::uint64_t seed) override {
    forbid_in_capture("seeding a generator");
    cpu.set_current_seed(seed);
  }
  std::uint64_t current_seed() const override { return cpu.current_seed(); }
  std::uint64_t seed() override { return cpu.seed(); }
  void set_offset(std::uint64_t /*offset*/) override { refuse("generators have no offset here"); }
  std::uint64_t get_offset() const override { refuse("generators have no offset here"); }
  void set_state(const c10::TensorImpl& state) override {
    forbid_in_capture("setting a generator's state");
    cpu.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return cpu.unsafeGetGeneratorImpl()->get_state();
  }
  GeneratorImpl* clone_impl() const override {
    auto* copy = new DeviceGenerator(device());
    copy->cpu = cpu.clone();
    return copy;
  }

  at::Generator cpu = at::detail::createCPUGenerator();
};

const at::Generator& default_generator(at::Device device) {
  static auto& generators = *new std::map<c10::DeviceIndex, at::Generator>;
  const auto lock = hold();
  at::Generator& generator = generators[resolved(device).index()];
  if (!generator.defined()) generator = at::make_generator<DeviceGenerator>(resolved(device));
  return generator;
}

}  // namespace

at::Generator cpu_generator(at::Device device, const std::optional<at::Generator>& given) {
  const at::Generator& generator = given ? *given : default_generator(device);
  if (!generator.device().is_cuda()) refuse("a generator of the CPU cannot draw on the device");
  return generator.get<DeviceGenerator>()->cpu;
}

}  // namespace trainyard::sim

namespace at {

namespace sim = trainyard::sim;

// LibTorch asks its registry for a class of exactly this name.
struct CUDAHooks final : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs /*none*/) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasCUDA() const override { return sim::device_count() > 0; }
  bool hasPrimaryContext(DeviceIndex /*index*/) const override { return true; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
  DeviceIndex deviceCount() const override { return sim::device_count(); }
  int getNumGPUs() const override { return sim::device_count(); }
  DeviceIndex getCurrentDevice() const override { return sim::resolved(kCUDA).index(); }
  const Generator& getDefaultGenerator(DeviceIndex index) const override {
    return sim::default_generator({kCUDA, index});
  }
  Generator getNewGenerator(DeviceIndex index) const override {
    return make_generator<sim::DeviceGenerator>(sim::resolved({kCUDA, index}));
  }
  Device getDeviceFromPtr(void* address) const override { return sim::device_at(address); }
  bool isPinnedPtr(const void* address) const override { return sim::is_pinned(address); }
  Allocator* getPinnedMemoryAllocator() const override { return sim::pinned_allocator(); }
  Allocator* getCUDADeviceAllocator() const override { return sim::device_allocator(); }
  void deviceSynchronize(DeviceIndex index) const override {
    c10::impl::VirtualGuardImpl(kCUDA).synchronizeDevice(sim::resolved({kCUDA, index}).index());
  }
};

REGISTER_CUDA_HOOKS(CUDAHooks)

}  // namespace at

namespace trainyard::sim {
namespace {

__attribute__((constructor)) void install() {
  install_counts();
  install_streams();
  install_memory();
  auto& aten =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  install_kernels(aten);
  install_attention(aten);
  install_fallback(aten);
}

}  // namespace
}  // namespace trainyard::sim
