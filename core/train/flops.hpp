// Counts the arithmetic of a training step, whatever its models are.
#pragma once

#include <ATen/record_function.h>

namespace trainyard::host {

/// While it lives, it adds up the floating-point operations of this thread's matrix products,
/// convolutions and attention. What a block recomputes for its backward pass is left out.
class FlopCounter {
 public:
  FlopCounter();
  FlopCounter(const FlopCounter&) = delete;
  FlopCounter& operator=(const FlopCounter&) = delete;
  ~FlopCounter();

  double flops() const;

 private:
  at::CallbackHandle callback_;
};

}  // namespace trainyard::host
