// LibTorch's CUDA graphs, whose classes differ between its versions.
#pragma once

#include <functional>
#include <memory>

namespace trainyard::host {

class CudaGraph {
 public:
  static bool is_supported();
  /// Runs `body`, and returns whether LibTorch saw it wait for the device.
  static bool waits_in(const std::function<void()>& body);

  /// Begins to capture the current stream, which must not be the default one. It shares the memory
  /// of `before`, if that is not null, and must then always be replayed after it.
  explicit CudaGraph(const CudaGraph* before);
  ~CudaGraph();

  void end_capture();
  void replay();

 private:
  struct Native;
  std::unique_ptr<Native> native_;
};

}  // namespace trainyard::host
