#include <trainyard/device.hpp>
#include <trainyard/layers/batch_norm.hpp>
#include <trainyard/layers/products.hpp>

#include "../../common/families/images.hpp"
#include "../pictures.hpp"
#include "options.hpp"

namespace trainyard {
namespace {

using torch::nn::Module;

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

class ResNet final : public families::Model {
 public:
  using Options = resnet::Options;
  static void describe(Spec<Options>& spec) { resnet::describe(spec); }

  static Configured configure(const Value& given, ModelSource& source) {
    return families::with_image_facts({resnet::kind(), given, source}, source);
  }

  ResNet(const Options& options, Context& context)
      : Model(resnet::kind(), options.family, context, {}),
        collectives_(options.sync_batch_norm ? context.as<Collectives>() : nullptr),
        stem_(*this, "conv1", "bn1", {options.channels, options.stem_width, 7, 2}, collectives_) {
    const resnet::Stages stages = resnet::stages_of(options);
    std::int64_t inputs = options.stem_width;
    for (std::size_t stage = 0; stage < stages.blocks.size(); ++stage) {
      const auto list = register_module(c10::str("layer", stage + 1), std::make_shared<Module>());
      const std::int64_t width = stages.widths[stage], inner = width / 4;
      for (int i = 0; i < stages.blocks[stage]; ++i) {
        const std::int64_t stride = i == 0 && stage > 0 ? 2 : 1;
        std::vector<ConvNorm::Shape> shapes{{inputs, width, 3, stride}, {width, width, 3, 1}};
        if (stages.bottleneck)
          shapes = {{inputs, inner, 1, 1}, {inner, inner, 3, stride}, {inner, width, 1, 1}};
        const auto residual = list->register_module(
            std::to_string(i), std::make_shared<Residual>(shapes, stride, collectives_));
        blocks_.emplace_back(residual, declare_mixed_block(context, residual->parameters()));
        inputs = width;
      }
    }
    heads_ = Value::list({"classifier.*", "fc.*"});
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
      x = context().block(block, {x}, [residual = residual](const Tensors& inputs) {
        return Tensors{residual->forward(inputs[0])};
      })[0];
    }
    Fields out{{"features", x.mean({2, 3})}};
    if (head_) out.set("logits", head_->forward(out.tensor("features")));
    return out;
  }

 private:
  void add_files(Folder& folder, const Request& request, const families::Family& family,
                 Value& config) override {
    families::add_preprocessing(folder, request, family, {stem_.weight.size(1), 0, 0}, config,
                                context());
  }

  Collectives* collectives_;
  ConvNorm stem_;
  std::vector<std::pair<std::shared_ptr<Residual>, Block>> blocks_;
  std::shared_ptr<layers::Linear> head_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, resnet, trainyard::ResNet)
