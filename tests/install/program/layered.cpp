// A model from the installed layers, whose kernels need libraries of their own.
#include <trainyard/layers/basic.hpp>
#include <trainyard/trainyard.hpp>

class Layered final : public trainyard::ModuleModel {
 public:
  struct Options {};
  static void describe(trainyard::Spec<Options>& spec) {
    spec.doc("An MLP whose first ten outputs are logits.").input("image").output("logits");
  }

  trainyard::Fields forward(const trainyard::Fields& in) override {
    return {{"logits", mlp_->forward(in.tensor("image").flatten(1)).slice(1, 0, 10)}};
  }

 private:
  std::shared_ptr<trainyard::layers::Mlp> mlp_ =
      register_module("mlp", std::make_shared<trainyard::layers::Mlp>(
                                 trainyard::layers::MlpOptions{.width = 784, .hidden = 32}));
};

TRAINYARD_EXPORT(model, layered, Layered)
