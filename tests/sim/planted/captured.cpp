// Stages that break their promises to a graph, or write weights behind the host's back.
#include <trainyard/device.hpp>
#include <trainyard/device_update.hpp>
#include <trainyard/layers/basic.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

class Jitter final : public Model {
 public:
  struct Options {
    std::string by = "from_host";
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Multiplies by a number that changes from update to update.").input("x").output("y");
    spec.promise(Promise::capturable);
    spec.option("by", &Options::by, "How the number reaches the device.")
        .one_of({"from_host", "argument", "upload", "wait"});
  }

  Jitter(Options options, Context& context) : by_(std::move(options.by)), context_(context) {}

  Fields forward(const Fields& in) override {
    const at::Tensor x = in.tensor("x");
    const auto next = [this] { return at::full({}, context_.sample_randoms()[0].uniform()); };
    if (by_ == "from_host")
      return {{"y", x * from_host(x.device(), [=] { return Tensors{next()}; })[0]}};
    if (by_ == "upload") return {{"y", x * upload(next(), x.device())}};
    if (by_ == "wait") return {{"y", x * (x.sum().item<double>() * 0 + 1)}};
    return {{"y", x * (0.1 * ++calls_)}};
  }

 private:
  std::string by_;
  Context& context_;
  int calls_ = 0;
};

// Each of its three layers does something that bypasses a weight's copy or its gradient's place.
class Meddler final : public ModuleModel {
 public:
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("A classifier that writes its weights, and hooks one.")
        .input("image")
        .output("logits");
  }

  Meddler() {
    for (const std::int64_t inputs : {784, 10, 10})
      layers_.push_back(
          layers::add<layers::Linear>(*this, c10::str(layers_.size()), inputs, 10, true, 0.3));
  }

  Fields forward(const Fields& in) override {
    if (!std::exchange(has_hook_, true))
      layers_[0]->weight.register_hook([](const at::Tensor& gradient) { return gradient * 0; });
    layers_[1]->weight.data().neg_();
    layers_[2]->weight.detach().neg_();
    at::Tensor x = in.tensor("image").flatten(1);
    for (const auto& layer : layers_) x = layer->forward(x.tanh());
    return {{"logits", x}};
  }

 private:
  std::vector<std::shared_ptr<layers::Linear>> layers_;
  bool has_hook_ = false;
};

class Shrinker final : public Callback {
 public:
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("From step 4 on, halves the weights in a way that LibTorch does not count.");
  }

  void after_update(Run& run) override {
    if (run.step() == 4) kept_ = run.trainable();
    for (const Trainable& one : kept_) one.value.variable_data().mul_(0.5);
  }

  void after_record(Run& run, const Value& /*record*/) override {
    double squares = 0;
    for (const Trainable& one : kept_) squares += one.gradient.square().sum().item<double>();
    run.add_to_record("clipped_norm", std::sqrt(squares));
  }

 private:
  std::vector<Trainable> kept_;
};

struct Descent final : Optimizer, DeviceOptimizer {
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Plain descent that leaves copies and averages to the host.");
  }

  std::vector<std::string> slots() const override { return {}; }
  bool elementwise() const override { return true; }
  void step(const std::vector<ParameterUpdate>& parameters, double lr) override {
    for (const ParameterUpdate& one : parameters) one.value.sub_(one.gradient, lr);
  }

  void* query(std::string_view name) override {
    return name == DeviceOptimizer::kInterface ? static_cast<DeviceOptimizer*>(this) : nullptr;
  }
  bool step_on_device(const DeviceUpdate& update) override {
    for (const auto& one : update.parameters)
      one.value.sub_(at::where(one.applies != 0, one.gradient * update.scale * update.rate, 0));
    return false;
  }
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, jitter, trainyard::Jitter)
TRAINYARD_EXPORT(model, meddler, trainyard::Meddler)
TRAINYARD_EXPORT(callback, shrinker, trainyard::Shrinker)
TRAINYARD_EXPORT(optimizer, descent, trainyard::Descent)
