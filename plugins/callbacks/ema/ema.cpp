#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

class Ema final : public Callback {
 public:
  struct Options {
    double decay = 0.999;
    bool warmup = false;
    std::string buffers = "average";
    std::string set = "ema";
  };

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "Keeps a moving average of the weights, from the initial ones, for validation and export.");
    spec.option("decay", &Options::decay, "The share of the average that each update keeps.")
        .at_least(0)
        .at_most(1);
    spec.option("warmup", &Options::warmup, "Use at most (1 + n) / (10 + n) for update n.");
    spec.option("buffers", &Options::buffers, "What becomes of running statistics.")
        .one_of({"average", "copy"});
    spec.option("set", &Options::set, "The name for run.eval_weights and `export --weights`.");
  }

  explicit Ema(Options options) : options_(std::move(options)) {}

  NamedTensors state() override { return {{"updates", updates_}}; }

  void start(Run& run) override {
    for (const WeightPair& pair : run.add_weight_set(options_.set)) {
      if (pair.live.is_floating_point() && (pair.is_parameter || options_.buffers == "average")) {
        live_.push_back(pair.live);
        averages_.push_back(pair.copy);
      } else {
        copied_.push_back(pair);
      }
    }
  }

  void after_update(Run& /*run*/) override {
    const auto n = updates_.add_(1).item<double>();
    const double decay =
        options_.warmup ? std::min(options_.decay, (1 + n) / (10 + n)) : options_.decay;
    at::_foreach_lerp_(averages_, live_, 1 - decay);
    for (const WeightPair& pair : copied_) pair.copy.copy_(pair.live);
  }

 private:
  Options options_;
  at::Tensor updates_ = at::zeros({}, at::kLong);
  Tensors live_;
  Tensors averages_;
  std::vector<WeightPair> copied_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, ema, trainyard::Ema)
