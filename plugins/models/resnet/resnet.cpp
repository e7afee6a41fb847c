#include <trainyard/device.hpp>
#include <trainyard/layers/basic.hpp>
#include <trainyard/layers/batch_norm.hpp>
#include <trainyard/layers/products.hpp>

#include "../pictures.hpp"
#include "../published.hpp"

namespace trainyard {
namespace {

using torch::nn::Module;

// The number of blocks in each of the four stages, by depth.
const std::map<std::int64_t, std::array<int, 4>> kBlocks{{18, {2, 2, 2, 2}},
                                                         {34, {3, 4, 6, 3}},
                                                         {50, {3, 4, 6, 3}},
                                                         {101, {3, 4, 23, 3}},
                                                         {152, {3, 8, 36, 3}}};

// A convolution and its batch norm, registered with `parent` under two names.
struct ConvNorm {
  struct Shape {
    std::int64_t inputs, outputs, kernel, stride;
  };

  ConvNorm(Module& parent, const std::string& conv_name, const std::string& norm_name, Shape shape,
           Collectives* collectives)
      : stride(shape.stride) {
    const double spread =
        std::sqrt(2.0 / static_cast<double>(shape.outputs * shape.kernel * shape.kernel));
    const at::Tensor values =
        at::empty({shape.outputs, shape.inputs, shape.kernel, shape.kernel}).normal_(0, spread);
    weight = parent.register_module(conv_name, std::make_shared<Module>())
                 ->register_parameter("weight", values.to(at::MemoryFormat::ChannelsLast));
    norm = parent.register_module(
        norm_name, std::make_shared<layers::BatchNorm2d>(shape.outputs, collectives));
  }

  at::Tensor forward(const at::Tensor& x) const {
    return norm->forward(
        at::conv2d(x, layers::low_precision(weight), {}, stride, weight.size(2) / 2));
  }

  std::int64_t stride;
  at::Tensor weight;
  std::shared_ptr<layers::BatchNorm2d> norm;
};

class Residual final : public Module {
 public:
  Residual(const std::vector<ConvNorm::Shape>& shapes, std::int64_t stride,
           Collectives* collectives) {
    for (const ConvNorm::Shape& shape : shapes) {
      const std::size_t number = steps_.size() + 1;
      steps_.emplace_back(*this, c10::str("conv", number), c10::str("bn", number), shape,
                          collectives);
    }
    // So that each block starts as the identity, as in timm.
    steps_.back().norm->named_parameters()["weight"].detach().zero_();
    if (stride == 1 && shapes.front().inputs == shapes.back().outputs) return;
    shortcut_.emplace(*register_module("downsample", std::make_shared<Module>()), "0", "1",
                      ConvNorm::Shape{shapes.front().inputs, shapes.back().outputs, 1, stride},
                      collectives);
  }

  at::Tensor forward(const at::Tensor& x) const {
    at::Tensor y = x;
    for (const ConvNorm& step : steps_) y = step.forward(&step == &steps_.front() ? y : y.relu_());
    return y.add_(shortcut_ ? shortcut_->forward(x) : x).relu_();
  }

 private:
  std::vector<ConvNorm> steps_;
  std::optional<ConvNorm> shortcut_;
};

class ResNet final : public ModuleModel {
 public:
  struct Options {
    std::int64_t classes = 0;
    std::int64_t depth = 18;
    std::int64_t channels = 3;
    bool sync_batch_norm = false;
  };

  static void describe(Spec<Options>& spec) {
    spec.promise(Promise::capturable);
    spec.doc("ResNet, under the tensor names of torchvision and timm.");
    spec.input("image", "[N, channels, H, W], floating point.");
    spec.output("logits", "[N, classes]")
        .output("features", "[N, 512], or [N, 2048] from depth 50 on.");
    spec.option("classes", &Options::classes, "The number of logits; 0 for no head.")
        .fact("classes")
        .at_least(0);
    spec.option("depth", &Options::depth, "18, 34, 50, 101 or 152.");
    spec.option("channels", &Options::channels, "Of the pictures.").at_least(1);
    spec.option("sync_batch_norm", &Options::sync_batch_norm, "Take statistics over all ranks.");
    spec.check([](const Options& options) {
      if (!kBlocks.contains(options.depth))
        throw OptionError("depth", "expected 18, 34, 50, 101 or 152, got ", options.depth);
    });
    spec.configure([](const Value& config) {
      for (const auto& [depth, blocks] : kBlocks) {
        if (config["architecture"] == c10::str("resnet", depth) &&
            config["model_args"].entries().empty())
          return Value::table({{"depth", depth}});
      }
      throw Error("it describes ", published::kind_of(config),
                  ", and not one of timm's plain ResNets, such as hf:timm/resnet50.a1_in1k");
    });
  }

  ResNet(const Options& options, Context& context)
      : context_(context),
        collectives_(options.sync_batch_norm ? context.as<Collectives>() : nullptr),
        stem_(*this, "conv1", "bn1", {options.channels, 64, 7, 2}, collectives_) {
    std::int64_t inputs = 64;
    for (int stage = 0; stage < 4; ++stage) {
      const auto list = register_module(c10::str("layer", stage + 1), std::make_shared<Module>());
      const std::int64_t width = 64 << stage;
      for (int i = 0; i < kBlocks.at(options.depth)[stage]; ++i) {
        const std::int64_t stride = i == 0 && stage > 0 ? 2 : 1;
        std::vector<ConvNorm::Shape> shapes{{inputs, width, 3, stride}, {width, width, 3, 1}};
        if (options.depth >= 50)
          shapes = {{inputs, width, 1, 1}, {width, width, 3, stride}, {width, 4 * width, 1, 1}};
        const auto residual = list->register_module(
            std::to_string(i), std::make_shared<Residual>(shapes, stride, collectives_));
        blocks_.emplace_back(residual, declare_mixed_block(context, residual->parameters()));
        inputs = shapes.back().outputs;
      }
    }
    if (options.classes > 0)
      head_ = register_module(
          "fc", std::make_shared<layers::Linear>(inputs, options.classes, true, 0.01));
  }

  Fields forward(const Fields& in) override {
    at::Tensor x = floating_pictures(in);
    if (x.dim() != 4 || x.size(1) != stem_.weight.size(1))
      throw Error("expected pictures of [N, ", stem_.weight.size(1),
                  ", H, W]; set `channels`, here or on the dataset");
    x = at::max_pool2d(stem_.forward(x.to(at::MemoryFormat::ChannelsLast)).relu_(), 3, 2, 1);
    for (const auto& [residual, block] : blocks_) {
      x = context_.block(block, {x}, [residual = residual](const Tensors& inputs) {
        return Tensors{residual->forward(inputs[0])};
      })[0];
    }
    Fields out{{"features", x.mean({2, 3})}};
    if (head_) out.set("logits", head_->forward(out.tensor("features")));
    return out;
  }

 private:
  Context& context_;
  Collectives* collectives_;
  ConvNorm stem_;
  std::vector<std::pair<std::shared_ptr<Residual>, Block>> blocks_;
  std::shared_ptr<layers::Linear> head_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, resnet, trainyard::ResNet)
