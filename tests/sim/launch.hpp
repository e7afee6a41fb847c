// One kernel launch. It hands out CPU tensors over the bytes of device tensors, for a CPU kernel.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "graphs.hpp"
#include "memory.hpp"

namespace trainyard::sim {

at::Tensor tensor_over(c10::Storage storage, const at::Tensor& like, c10::DispatchKey key);
/// The argument or result, with each of its tensors changed.
c10::IValue with_each_tensor(const c10::IValue& value,
                             c10::function_ref<at::Tensor(const at::Tensor&)> change);
/// Whether a dry run skips the arithmetic on this tensor.
bool is_skipped(const at::Tensor& tensor);
/// What a dry run gives in place of a result: zeros on the CPU, which take no memory if they are
/// many.
at::Tensor blank(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);

class Launch {
 public:
  /// It is counted as `launches` operators.
  explicit Launch(std::string name, std::int64_t launches = 1);

  /// Throws unless the tensor is on the same device as all others, and safe to use on its stream.
  /// Its bytes count as moved `passes` times.
  at::Tensor on_cpu(const at::Tensor& tensor, Access access = Access::read, int passes = 1);
  /// The way back, for the kernel's results.
  at::Tensor on_device(const at::Tensor& tensor);
  /// Follows a kernel that may have resized its arguments, as `out=` and `resize_` do.
  void update_shapes();

  /// Its place in the current stream of that device, or of the device that it already has.
  const Moment& moment(std::optional<at::Device> device = {});

 private:
  template <class Handle>
  struct Twin {
    Handle device;
    Handle cpu;
  };

  std::string name_;
  std::optional<Moment> moment_;
  std::vector<Twin<c10::Storage>> storages_;
  std::vector<Twin<at::Tensor>> tensors_;
  at::AutoDispatchBelowADInplaceOrView below_autograd_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

/// A call of an operator that has no CPU kernel, with its arguments and results by name.
class Call {
 public:
  Call(const c10::OperatorHandle& op, torch::jit::Stack* stack);

  bool has(const std::string& name) const { return arguments_.contains(name); }
  const c10::IValue& operator[](const std::string& name) const { return arguments_.at(name); }
  /// The tensor argument on the CPU, as float32 if it has 16 bits. Undefined if it is absent.
  at::Tensor wide(const std::string& name);
  /// Results that are left out become empty tensors or zeros.
  void give(const std::vector<at::Tensor>& first,
            const std::map<std::string, at::Tensor>& by_name = {});

  const c10::FunctionSchema& schema;
  Launch launch;

 private:
  torch::jit::Stack* stack_;
  std::map<std::string, c10::IValue> arguments_;
};

inline bool has_16_bits(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kBFloat16 || tensor.scalar_type() == at::kHalf;
}

/// The CPU generator behind a device's own, or behind `given`. It draws as the CPU would.
at::Generator cpu_generator(at::Device device, const std::optional<at::Generator>& given = {});

template <void (*kernel)(Call&)>
void boxed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Call call(op, stack);
  kernel(call);
}

/// Registers `kernel` for these operators.
template <void (*kernel)(Call&)>
void offer(torch::Library& aten, std::initializer_list<const char*> names) {
  for (const char* name : names)
    aten.impl(name, torch::CppFunction::makeFromBoxedFunction<capturable<boxed<kernel>>>());
}

void install_attention(torch::Library& aten);
void install_kernels(torch::Library& aten);
/// Last: it gives each operator that has no kernel yet the CPU's.
void install_fallback(torch::Library& aten);

}  // namespace trainyard::sim
