#include <trainyard/device.hpp>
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
      const bool averages =
          pair.live.is_floating_point() && (pair.is_parameter || options_.buffers == "average");
      if (averages && (averaged_.empty() || averaged_.back().elements >= kGroupElements))
        averaged_.emplace_back();
      Group& group = averages ? averaged_.back() : copied_;
      group.live.push_back(pair.live);
      group.copies.push_back(pair.copy);
      group.elements += pair.live.numel();
    }
  }

  void after_update(Run& run) override {
    const at::Tensor applied = run.applied();
    const at::Tensor n = updates_.add_(applied).to(at::kDouble);
    const at::Tensor decay = options_.warmup ? ((1 + n) / (10 + n)).clamp_max(options_.decay)
                                             : at::full_like(n, options_.decay);
    const at::Tensor weight = ((1 - decay) * applied).to(at::kFloat);
    for (const Group& group : averaged_) group.move_copies(weight);
    copy_if(applied, copied_.copies, copied_.live);
  }

 private:
  static constexpr std::int64_t kGroupElements = 16 << 20;  // It bounds a temporary copy.

  struct Group {
    Tensors live;
    Tensors copies;
    std::int64_t elements = 0;

    // On a GPU, ATen's lerp of lists has no single launch for a weight that is on the device.
    void move_copies(const at::Tensor& weight) const {
      if (weight.is_cpu()) {
        for (std::size_t i = 0; i < live.size(); ++i) copies[i].lerp_(live[i], weight);
        return;
      }
      const Tensors steps = at::_foreach_sub(live, copies);
      at::_foreach_mul_(steps, weight);
      at::_foreach_add_(copies, steps);
    }
  };

  Options options_;
  at::Tensor updates_;
  std::vector<Group> averaged_;
  Group copied_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, ema, trainyard::Ema)
