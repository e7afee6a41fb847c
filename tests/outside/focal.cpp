#include <trainyard/trainyard.hpp>

class Focal final : public trainyard::Loss {
 public:
  struct Options {
    double gamma = 2.0;
  };

  static void describe(trainyard::Spec<Options>& spec) {
    spec.doc("Cross-entropy that discounts easy examples.");
    spec.input("logits").input("target");
    spec.option("gamma", &Options::gamma, "Strength of the discount.").at_least(0);
  }

  explicit Focal(Options options) : gamma_(options.gamma) {}

  trainyard::LossTerms forward(const trainyard::Fields& in) override {
    const at::Tensor target = in.tensor("target");
    const at::Tensor log_p = in.tensor("logits").log_softmax(1).gather(1, target.unsqueeze(1));
    return {(-(1 - log_p.exp()).pow(gamma_) * log_p).sum(), target.numel()};
  }

 private:
  double gamma_;
};

TRAINYARD_EXPORT(loss, focal, Focal)
