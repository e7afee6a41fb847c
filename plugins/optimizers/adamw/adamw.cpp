#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

class AdamW final : public Optimizer {
 public:
  struct Options {
    std::vector<double> betas{0.9, 0.999};
    double eps = 1e-8;
    double weight_decay = 0.01;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Adam with decoupled weight decay, as torch.optim.AdamW, in one fused call.");
    spec.option("betas", &Options::betas, "The decay of the two moments.")
        .length(2)
        .at_least(0)
        .below(1);
    spec.option("eps", &Options::eps, "Added to the denominator.").at_least(0);
    spec.option("weight_decay", &Options::weight_decay, "Times the rate, the share lost per step.")
        .at_least(0);
  }

  explicit AdamW(Options options) : options_(std::move(options)) {}

  std::vector<std::string> slots() const override { return {"exp_avg", "exp_avg_sq"}; }
  bool elementwise() const override { return true; }

  void step(const std::vector<ParameterUpdate>& parameters, double lr) override {
    Tensors values;
    Tensors gradients;
    Tensors means;
    Tensors squares;
    Tensors steps;
    std::map<std::int64_t, at::Tensor> counts;  // Nearly always one for all.
    for (const ParameterUpdate& parameter : parameters) {
      values.push_back(parameter.value);
      gradients.push_back(parameter.gradient);
      means.push_back(parameter.slots[0]);
      squares.push_back(parameter.slots[1]);
      at::Tensor& count = counts[parameter.step];
      if (!count.defined())
        count = at::full({}, parameter.step, parameter.value.options().dtype(at::kFloat));
      steps.push_back(count);
    }
    at::_fused_adamw_(values, gradients, means, squares, {}, steps, lr, options_.betas[0],
                      options_.betas[1], options_.weight_decay, options_.eps, /*amsgrad=*/false,
                      /*maximize=*/false);
  }

 private:
  Options options_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(optimizer, adamw, trainyard::AdamW)
