// How CUDA's kernels differ from the CPU's, as of PyTorch 2.11.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace trainyard::sim {

/// "add_" for aten::add_.Tensor.
std::string name_of(const c10::FunctionSchema& schema);

/// Whether the operator has a kernel for CPUs and none for CUDA.
bool is_cpu_only(const c10::FunctionSchema& schema);
/// Matrix products and convolutions, which are very slow in 16 bits on most CPUs.
bool is_product(const c10::FunctionSchema& schema);
/// Whether this argument may be on the CPU while the others are on the device.
bool may_stay_on_cpu(const c10::OperatorHandle& op, const c10::Argument& formal,
                     const at::Tensor& tensor);
/// Whether the host has to wait for the device, to learn the result's size or a value.
bool synchronizes(const c10::FunctionSchema& schema, at::ArrayRef<c10::IValue> arguments);
/// One, unless an operator on lists has to go through them tensor by tensor.
std::int64_t launches_of(const c10::FunctionSchema& schema, at::ArrayRef<c10::IValue> arguments);
/// How often the kernel goes through all of this argument: not at all if it only picks from it, and
/// twice if it reads and writes it.
int passes_over(const c10::FunctionSchema& schema, const c10::Argument& formal);
/// Throws where CUDA's kernel would, although the CPU's takes the arguments.
void check_arguments(const c10::FunctionSchema& schema, at::ArrayRef<c10::IValue> arguments);

}  // namespace trainyard::sim
