#include <torch/nn/modules/linear.h>
#include <trainyard/device.hpp>
#include <trainyard/layers/products.hpp>

#include "../classifier.hpp"

namespace trainyard {
namespace {

class Mlp final : public ModuleModel {
 public:
  struct Options : ClassifierOptions {
    std::vector<std::int64_t> hidden{256};
  };

  static void describe(Spec<Options>& spec) {
    spec.promise(Promise::capturable);
    spec.doc("Linear layers fc1, fc2, ... with ReLU between them, on the flattened input.");
    ClassifierOptions::describe(spec);
    spec.option("hidden", &Options::hidden, "The width of each hidden layer.").at_least(1);
  }

  Mlp(Options options, Context& context) : options_(std::move(options)), context_(context) {
    std::vector<std::int64_t> widths = options_.hidden;
    widths.push_back(options_.classes);
    std::int64_t width = c10::multiply_integers(options_.shape);
    for (const std::int64_t next : widths) {
      const auto linear = register_module(c10::str("fc", layers_.size() + 1),
                                          torch::nn::Linear(std::exchange(width, next), next));
      layers_.push_back({linear, declare_mixed_block(context, linear->parameters())});
    }
  }

  Fields forward(const Fields& in) override {
    Tensors x{options_.checked_input(in).flatten(1)};
    for (Layer& layer : layers_) {
      x = context_.block(layer.block, x, [this, &layer](const Tensors& inputs) {
        const at::Tensor y = at::linear(inputs[0], layers::low_precision(layer.linear->weight),
                                        layers::low_precision(layer.linear->bias));
        return Tensors{&layer == &layers_.back()
                           ? y
                           : at::dropout(y.relu_(), options_.dropout, is_training())};
      });
    }
    return {{"logits", x[0]}};
  }

 private:
  struct Layer {
    torch::nn::Linear linear;
    Block block;
  };

  Options options_;
  Context& context_;
  std::vector<Layer> layers_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, mlp, trainyard::Mlp)
