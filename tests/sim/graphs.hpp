// CUDA graphs. Captured work runs once, since the shapes of its results are needed, and what it
// wrote is undone when the capture ends. A replay runs it again on the same addresses, with the
// numbers that it was given then. So a value that was frozen into a graph gives the wrong result
// that a GPU would.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

namespace trainyard::sim {

bool is_captured(c10::Stream stream);
/// Whether this thread's current stream is.
bool is_capturing();
/// Throws if it is.
void forbid_in_capture(const std::string& what);

void add_to_graph(std::function<void()> work);
/// The same address as a tensor on the device, without owning it. A number on the CPU is copied.
at::Tensor remembered(const at::Tensor& tensor);

using BoxedKernel = void (*)(const c10::OperatorHandle&, torch::jit::Stack*);
/// Calls the kernel, and adds it to the graph if there is a capture.
void run_and_capture(BoxedKernel kernel, const c10::OperatorHandle& op, torch::jit::Stack* stack);

template <BoxedKernel kernel>
void capturable(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  run_and_capture(kernel, op, stack);
}

}  // namespace trainyard::sim
