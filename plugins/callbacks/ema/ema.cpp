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

  Ema(Options options, Context& context)
      : options_(std::move(options)),
        updates_(at::zeros({}, at::dtype(at::kLong).device(context.device()))) {}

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

  void after_update(Run& run) override {
    const at::Tensor applied = run.applied();
    const at::Tensor n = updates_.add_(applied).to(at::kDouble);
    const at::Tensor decay = options_.warmup ? ((1 + n) / (10 + n)).clamp_max(options_.decay)
                                             : at::full_like(n, options_.decay);
    const at::Tensor weight = ((1 - decay) * applied).to(at::kFloat);
    for (std::size_t i = 0; i < live_.size(); ++i) averages_[i].lerp_(live_[i], weight);
    for (WeightPair& pair : copied_) at::where_out(pair.copy, applied, pair.live, pair.copy);
  }

 private:
  Options options_;
  at::Tensor updates_;
  Tensors live_;
  Tensors averages_;
  std::vector<WeightPair> copied_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, ema, trainyard::Ema)
