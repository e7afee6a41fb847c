#include <trainyard/device.hpp>

#include "../weights.hpp"

namespace trainyard {
namespace {

class CrossEntropy final : public Loss {
 public:
  struct Options {
    double label_smoothing = 0;
    std::int64_t ignore_index = -100;
  };

  static void describe(Spec<Options>& spec) {
    spec.promise(Promise::capturable);
    spec.doc("Softmax cross-entropy, averaged over the labels that count.");
    spec.input("logits", "[N, classes, ...]");
    spec.input("target", "Class numbers [N, ...], or probabilities in the shape of the logits.");
    describe_weights(spec);
    spec.example(
        "inputs = { logits.normal = [3, 4], target = [3, -100, 0], weights = [1, 1, 0.5] }");
    spec.option("label_smoothing", &Options::label_smoothing, "The share spread over all classes.")
        .at_least(0)
        .at_most(1);
    spec.option("ignore_index", &Options::ignore_index, "A class number that does not count.");
  }

  explicit CrossEntropy(Options options) : options_(options) {}

  LossTerms forward(const Fields& in) override {
    const at::Tensor logits = in.tensor("logits").to(at::kFloat);
    const bool soft = in.tensor("target").is_floating_point();
    const at::Tensor target = in.tensor("target").to(soft ? at::kFloat : at::kLong);
    if (logits.dim() < 2) throw Error("expected logits of [N, classes, ...]");
    const at::IntArrayRef needed = logits.sizes();
    const at::Tensor per_label = logits.select(1, 0);
    if (target.sizes() != (soft ? needed : per_label.sizes())) {
      throw Error("expected a target of class numbers ", per_label.sizes(), " or of probabilities ",
                  needed);
    }
    if (const auto stray =
            soft ? std::nullopt
                 : stray_index(in.tensor("target"), logits.size(1), options_.ignore_index)) {
      throw Error("Target ", *stray, " is out of bounds. The logits have ", logits.size(1),
                  " classes; give the model more, or mend the labels");
    }
    // Over the pixels of images, CUDA's own sum is not deterministic.
    const bool sums_itself = logits.is_cuda() && logits.dim() > 2;
    const at::Tensor terms = at::cross_entropy_loss(
        logits, target, {}, sums_itself ? at::Reduction::None : reduction_for(in),
        soft ? -100 : options_.ignore_index, options_.label_smoothing);
    const at::Tensor sum = weighted_sum(terms, in).sum();
    return soft ? LossTerms(sum, per_label.numel())
                : LossTerms(sum, (target != options_.ignore_index).sum());
  }

 private:
  Options options_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(loss, cross_entropy, trainyard::CrossEntropy)
