#include "../weights.hpp"

namespace trainyard {
namespace {

class Mse final : public Loss {
 public:
  struct Options {};

  static void describe(Spec<Options>& spec) {
    spec.promise(Promise::capturable);
    spec.doc("The squared error, averaged over all elements.");
    spec.input("prediction", "Any shape.").input("target", "The same shape.");
    describe_weights(spec);
    spec.example(
        "inputs = { prediction.normal = [3, 2], target.normal = [3, 2], weights = [1, 0, 0.5] }");
  }

  LossTerms forward(const Fields& in) override {
    const at::Tensor prediction = in.tensor("prediction").to(at::kFloat);
    at::Tensor target = in.tensor("target").to(at::kFloat);
    if (prediction.dim() == target.dim() + 1 && prediction.size(-1) == 1)
      target = target.unsqueeze(-1);
    // Broadcasting would compare every prediction with every target.
    if (prediction.sizes() != target.sizes())
      throw Error("prediction and target must have the same shape");
    return {weighted_sum(at::mse_loss(prediction, target, reduction_for(in)), in),
            prediction.numel()};
  }
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(loss, mse, trainyard::Mse)
