// Generating a token reads every weight once, so memory sets its pace. A model that was published
// in bf16 has zeros in the lower half of each float32, and those need not be read.
#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>

namespace trainyard::layers {

/// While one exists, no weight may change. Its thread's products of a few rows then keep copies in
/// bf16 of the matrices that lose nothing by it, so their results stay the same.
class HalvedWeights {
 public:
  HalvedWeights();
  HalvedWeights(const HalvedWeights&) = delete;
  HalvedWeights& operator=(const HalvedWeights&) = delete;
  ~HalvedWeights();

 private:
  friend const std::uint16_t* exact_halves(const at::Tensor& weight);

  struct Entry {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weight;
    int uses = 0;
    at::Tensor copy;
  };
  std::unordered_map<const void*, Entry> entries_;
  HalvedWeights* before_;
};

/// The copy of this weight, or null.
const std::uint16_t* exact_halves(const at::Tensor& weight);

}  // namespace trainyard::layers
