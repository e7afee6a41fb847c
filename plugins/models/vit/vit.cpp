#include <trainyard/device.hpp>
#include <trainyard/layers/patches.hpp>
#include <trainyard/layers/transformer.hpp>

#include "../pictures.hpp"
#include "options.hpp"

namespace trainyard::vit {
namespace {

constexpr double kPositionBase = 10000;

class Vit final : public ModuleModel {
 public:
  using Options = vit::Options;
  static void describe(Spec<Options>& spec) {
    vit::describe(spec);
    spec.promise(Promise::capturable);
  }

  Vit(Options options, Context& context) : options_(std::move(options)), context_(context) {
    build_embedding();
    const auto list = register_module("blocks", std::make_shared<torch::nn::Module>());
    for (std::int64_t i = 0; i < options_.depth; ++i) {
      const auto layer = list->register_module(std::to_string(i), build_layer(i));
      const auto named = layer->named_parameters();
      const at::Tensor* router = named.find("moe.gate.weight");
      layers_.emplace_back(layer,
                           declare_mixed_block(context, named.values(),
                                               router != nullptr ? Tensors{*router} : Tensors()));
    }
    norm_ =
        register_module("norm", std::make_shared<layers::Norm>(
                                    options_.width, layers::NormOptions{.eps = options_.norm_eps}));
    if (options_.classes > 0)
      head_ =
          register_module("head", std::make_shared<layers::Linear>(options_.width, options_.classes,
                                                                   true, options_.init_std));
  }

  NamedTensors weights() override {
    return layers::renamed(ModuleModel::weights(), renaming(options_.names));
  }

  Fields forward(const Fields& in) override {
    const std::int64_t side = options_.patch_size;
    at::Tensor x = embed(pictures_of(in, {options_.channels, rows() * side, columns() * side}));
    layers::Sequence sequence;
    if (const bool latent = options_.attention == "latent";
        latent || options_.positions == "rotary") {
      const std::int64_t width = latent ? options_.rotary_width : options_.width / options_.heads;
      sequence.rotary.emplace(positions(),
                              layers::frequencies(width, kPositionBase, context_.device()),
                              layers::Rotary::Pairs::adjacent);
    }

    Tensors balances;
    Tensors loads;
    Tensors stream{x};
    for (const auto& [layer, block] : layers_) {
      stream = context_.block(block, stream, [layer = layer, sequence](const Tensors& inputs) {
        return layer->advance(inputs, sequence);
      });
      if (!layer->has_experts()) continue;
      balances.push_back(stream.end()[-2]);
      loads.push_back(stream.back());
      stream.resize(stream.size() - 2);
    }

    x = norm_->after(layers::TransformerLayer::residual_of(stream), false).y;
    Fields out{{"tokens", x}};
    if (head_)
      out.set("logits", head_->forward(options_.pool == "token" ? x.select(1, 0)
                                                                : x.slice(1, extra()).mean(1)));
    if (loads.empty()) return out;
    out.set("balance", at::stack(balances).mean(0));
    out.set("load", at::stack(loads));
    return out;
  }

 private:
  std::int64_t rows() const { return options_.image_size.front() / options_.patch_size; }
  std::int64_t columns() const { return options_.image_size.back() / options_.patch_size; }
  std::int64_t extra() const { return options_.class_token ? 1 : 0; }
  at::Tensor positions() const {
    return at::arange(extra() + rows() * columns(), context_.device());
  }

  void build_embedding() {
    const auto random = [&](at::IntArrayRef shape) {
      return at::empty(shape).normal_(0, options_.init_std);
    };
    if (options_.class_token)
      class_token_ = register_parameter("cls_token", random({1, 1, options_.width}));
    if (options_.positions == "learned")
      table_ = register_parameter("pos_embed",
                                  random({1, extra() + rows() * columns(), options_.width}));
    patches_ =
        layers::add<layers::PatchEmbedding>(*this, "patch_embed", options_.channels,
                                            options_.patch_size, options_.width, options_.init_std);
  }

  std::shared_ptr<layers::TransformerLayer> build_layer(std::int64_t number) const {
    const Options& o = options_;
    const layers::AttentionOptions attention{
        .width = o.width,
        .heads = o.heads,
        .bias = o.attention_bias,
        .joined = o.names == "timm" || o.names == "Blip2VisionModel",
        .rotary_values = o.rotary_values,
        .dropout = o.attention_dropout,
        .spread = o.init_std};
    layers::TransformerLayerOptions layer{
        .norm = {.eps = o.norm_eps},
        .mlp = {.width = o.width,
                .hidden = o.mlp_width.value_or(4 * o.width),
                .activation = o.activation,
                .spread = o.init_std},
        .dropout = o.dropout,
        .drop_path = o.drop_path * static_cast<double>(number) /
                     static_cast<double>(std::max<std::int64_t>(1, o.depth - 1))};
    if (!o.expert_layers || std::ranges::count(*o.expert_layers, number) > 0) {
      layer.routing = {o.routed_experts, o.top_k, o.gate == "sigmoid", o.routed_scaling};
      layer.expert_hidden = o.expert_width.value_or(layer.mlp.hidden);
      layer.mlp.hidden = o.shared_experts * layer.expert_hidden;
    }
    if (o.attention == "latent")
      return std::make_shared<layers::TransformerLayer>(
          std::make_shared<layers::LatentAttention>(attention, o), layer);
    return std::make_shared<layers::TransformerLayer>(
        std::make_shared<layers::Attention>(attention), layer);
  }

  at::Tensor embed(const at::Tensor& image) const {
    at::Tensor x = patches_->forward(image);
    if (options_.class_token) x = at::cat({class_token_.expand({image.size(0), -1, -1}), x}, 1);
    if (table_.defined()) x = x + table_;
    if (options_.positions == "sinusoidal")
      x = x + layers::sinusoids(positions(), layers::frequencies(options_.width, kPositionBase,
                                                                 context_.device()));
    return at::dropout(x, options_.dropout, is_training());
  }

  Options options_;
  Context& context_;
  at::Tensor class_token_;
  at::Tensor table_;
  std::shared_ptr<layers::PatchEmbedding> patches_;
  std::vector<std::pair<std::shared_ptr<layers::TransformerLayer>, Block>> layers_;
  std::shared_ptr<layers::Norm> norm_;
  std::shared_ptr<layers::Linear> head_;
};

}  // namespace
}  // namespace trainyard::vit

TRAINYARD_EXPORT(model, vit, trainyard::vit::Vit)
