// Models and an optimizer with the traits that trip trainers up.
#include <torch/nn/modules/linear.h>

#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

// Three blocks, one of them run twice. Only samples whose id is a multiple of `rare` take the
// branches, one inside a block and one outside; no sample uses `idle`.
class Branchy final : public ModuleModel {
 public:
  struct Options {
    std::int64_t rare = 11;
    bool leak = false;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("A net whose path depends on the data.")
        .input("x")
        .input("id")
        .output("y")
        .output("token_logits");
    spec.method("first_bias", "Returns first.bias.");
    spec.option("rare", &Options::rare, "Every so-manyth id takes the branches.");
    spec.option("leak", &Options::leak, "Use a weight in a block that does not declare it.");
  }

  Branchy(Options options, Context& context) : options_(options), context_(context) {
    first_ = register_module("first", torch::nn::Linear(4, 7));
    blocks_[0] = context.declare_block(first_->parameters());
    twice_ = register_module("twice", torch::nn::Linear(7, 7));
    inner_ = register_module("inner", torch::nn::Linear(7, 7));
    blocks_[1] =
        context.declare_block({twice_->weight, twice_->bias, inner_->weight, inner_->bias});
    side_ = register_module("side", torch::nn::Linear(7, 7));
    blocks_[2] = context.declare_block(side_->parameters());
    outer_ = register_module("outer", torch::nn::Linear(7, 7));
    idle_ = register_module("idle", torch::nn::Linear(2, 1));
    head_ = register_module("head", torch::nn::Linear(7, 3));
  }

  Fields forward(const Fields& in) override {
    const at::Tensor rare = (in.tensor("id") % options_.rare == 0).unsqueeze(1);
    const bool any = rare.any().item<bool>();
    at::Tensor h = context_.block(blocks_[0], {in.tensor("x")}, [this](const Tensors& x) {
      return Tensors{(options_.leak ? first_(x[0]) + outer_->bias : first_(x[0])).tanh()};
    })[0];
    for (int pass = 0; pass < 2; ++pass) {
      h = context_.block(blocks_[1], {h, rare}, [this, any](const Tensors& x) {
        const at::Tensor y = twice_(x[0]).tanh();
        return Tensors{any ? y + x[1] * inner_(y) : y};
      })[0];
    }
    // Every rank enters this block, but only some use what it gives.
    const at::Tensor side = context_.block(
        blocks_[2], {h}, [this](const Tensors& x) { return Tensors{side_(x[0])}; })[0];
    const at::Tensor y = head_(any ? h + rare * (outer_(h) + side) : h);
    return {{"y", y}, {"token_logits", y.unsqueeze(2).expand({-1, -1, 99})}};
  }

  Fields call(const std::string& /*method*/, const Fields& /*in*/) override {
    return {{"bias", context_.block(blocks_[0], {}, [this](const Tensors&) {
               return Tensors{first_->bias.clone()};
             })[0]}};
  }

 private:
  Options options_;
  Context& context_;
  std::array<Block, 3> blocks_{};
  torch::nn::Linear first_ = nullptr, twice_ = nullptr, inner_ = nullptr, side_ = nullptr;
  torch::nn::Linear outer_ = nullptr, idle_ = nullptr, head_ = nullptr;
};

class Blind final : public ModuleModel {
 public:
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Reads no field, so it trains on any dataset.").output("y");
  }
  Blind(Options /*options*/, Context& context)
      : context_(context), weight_(register_parameter("weight", at::ones({64}))) {}

  Fields forward(const Fields& /*in*/) override {
    return {{"y", weight_.expand({std::ssize(context_.sample_randoms()), -1})}};
  }

 private:
  Context& context_;
  at::Tensor weight_;
};

// Divides each gradient by the norms of its columns.
struct Normed final : Optimizer {
  struct Options {};
  static void describe(Spec<Options>& spec) { spec.doc("An optimizer that is not elementwise."); }
  std::vector<std::string> slots() const override { return {}; }
  bool elementwise() const override { return false; }
  void step(const std::vector<ParameterUpdate>& parameters, double lr) override {
    for (const ParameterUpdate& each : parameters) {
      each.value.sub_(each.gradient / each.gradient.norm(2, {0}, true).clamp_min(1e-12), lr);
    }
  }
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, branchy, trainyard::Branchy)
TRAINYARD_EXPORT(optimizer, normed, trainyard::Normed)
TRAINYARD_EXPORT(model, blind, trainyard::Blind)
