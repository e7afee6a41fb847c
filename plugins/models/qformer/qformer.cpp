#include <trainyard/device.hpp>
#include <trainyard/layers/basic.hpp>

#include "../published.hpp"

namespace trainyard {
namespace {

using layers::add;
using layers::Linear;

/// By default BLIP-2's.
struct QFormerOptions {
  std::int64_t queries = 32;
  std::int64_t width = 768;
  std::int64_t depth = 12;
  std::int64_t heads = 12;
  std::int64_t mlp_width = 3072;
  std::int64_t input_width = 1408;
  std::int64_t cross_every = 2;
  std::string activation = "gelu";
  double norm_eps = 1e-12;
  double dropout = 0.1;
  double attention_dropout = 0.1;
  double init_std = 0.02;
};

// The end of a branch: its last matrix, and the norm after the sum.
struct Output : torch::nn::Module {
  Output(std::int64_t inputs, const QFormerOptions& o)
      : dense(add<Linear>(*this, "dense", inputs, o.width, true, o.init_std)),
        norm(
            add<layers::Norm>(*this, "LayerNorm", o.width, layers::NormOptions{.eps = o.norm_eps})),
        dropout(o.dropout) {}

  at::Tensor join(const at::Tensor& x, const at::Tensor& branch) const {
    return norm->forward(x + at::dropout(branch, dropout, is_training()));
  }

  std::shared_ptr<Linear> dense;
  std::shared_ptr<layers::Norm> norm;
  double dropout;
};

class Attention : public torch::nn::Module {
 public:
  Attention(std::int64_t source_width, const QFormerOptions& o)
      : heads_(o.heads),
        dropout_(o.attention_dropout),
        query_(add<Linear>(*this, "attention.query", o.width, o.width, true, o.init_std)),
        key_(add<Linear>(*this, "attention.key", source_width, o.width, true, o.init_std)),
        value_(add<Linear>(*this, "attention.value", source_width, o.width, true, o.init_std)),
        output_(add<Output>(*this, "output", o.width, o)) {}

  at::Tensor forward(const at::Tensor& x, const at::Tensor& source) const {
    const auto by_head = [&](const Linear& matrix, const at::Tensor& from) {
      return matrix.forward(from).unflatten(2, {heads_, -1});
    };
    const at::Tensor mixed =
        layers::attend(by_head(*query_, x), by_head(*key_, source), by_head(*value_, source),
                       {.dropout = is_training() ? dropout_ : 0});
    return output_->join(x, output_->dense->forward(mixed));
  }

 private:
  std::int64_t heads_;
  double dropout_;
  std::shared_ptr<Linear> query_, key_, value_;
  std::shared_ptr<Output> output_;
};

class Layer : public torch::nn::Module {
 public:
  Layer(bool crosses, const QFormerOptions& o)
      : activation_(o.activation),
        own_(add<Attention>(*this, "attention", o.width, o)),
        cross_(crosses ? add<Attention>(*this, "crossattention", o.input_width, o) : nullptr),
        expand_(
            add<Linear>(*this, "intermediate_query.dense", o.width, o.mlp_width, true, o.init_std)),
        output_(add<Output>(*this, "output_query", o.mlp_width, o)) {}

  at::Tensor forward(at::Tensor x, const at::Tensor& source) const {
    x = own_->forward(x, x);
    if (cross_) x = cross_->forward(x, source);
    return output_->join(x, output_->dense->after(activation_, *expand_, x));
  }

 private:
  std::string activation_;
  std::shared_ptr<Attention> own_, cross_;
  std::shared_ptr<Linear> expand_;
  std::shared_ptr<Output> output_;
};

Value options_for(const Value& config) {
  if (config["model_type"] != "blip-2") throw Error("it describes ", published::kind_of(config));
  const Value& own = config["qformer_config"];
  Value options = published::take(own, {{"hidden_size", "width"},
                                        {"num_hidden_layers", "depth"},
                                        {"num_attention_heads", "heads"},
                                        {"intermediate_size", "mlp_width"},
                                        {"encoder_hidden_size", "input_width"},
                                        {"cross_attention_frequency", "cross_every"},
                                        {"layer_norm_eps", "norm_eps"},
                                        {"hidden_dropout_prob", "dropout"},
                                        {"attention_probs_dropout_prob", "attention_dropout"}});
  if (own["hidden_act"].is_text())
    options.set("activation", published::activation(own["hidden_act"]));
  if (config["num_query_tokens"].is_number()) options.set("queries", config["num_query_tokens"]);
  return options;
}

class QFormer final : public ModuleModel {
 public:
  using Options = QFormerOptions;

  static void describe(Spec<Options>& spec) {
    using O = Options;
    spec.doc("BLIP-2's Q-Former: learned queries that read a picture's tokens.");
    spec.input("tokens", "[N, T, input_width]").output("tokens", "[N, queries, width]");
    spec.configure(options_for);
    spec.option("queries", &O::queries, "How many tokens it gives.").at_least(1);
    spec.option("width", &O::width, "Of a query.").at_least(1);
    spec.option("depth", &O::depth, "The number of layers.").at_least(1);
    spec.option("heads", &O::heads, "Of attention.").at_least(1);
    spec.option("mlp_width", &O::mlp_width, "Of the MLPs' hidden layers.").at_least(1);
    spec.option("input_width", &O::input_width, "Of the tokens that it reads.").at_least(1);
    spec.option("cross_every", &O::cross_every, "Every so many layers read them, from the first.")
        .at_least(1);
    spec.option("activation", &O::activation, "In the MLPs.").one_of(layers::activations());
    spec.option("norm_eps", &O::norm_eps, "Of the layer norms.").above(0);
    spec.option("dropout", &O::dropout, "Of the queries and each branch's output.")
        .at_least(0)
        .below(1);
    spec.option("attention_dropout", &O::attention_dropout, "Of the attention weights.")
        .at_least(0)
        .below(1);
    spec.option("init_std", &O::init_std, "The deviation of the initial weights.").above(0);
    spec.example(
        "options = { queries = 3, width = 8, depth = 2, heads = 2, mlp_width = 9, input_width = 5 "
        "}\n"
        "inputs.tokens.normal = [2, 4, 5]");
    spec.check([](const O& o) {
      if (o.width % o.heads != 0)
        throw OptionError("heads", "the width ", o.width, " is no multiple of ", o.heads,
                          "; change one");
    });
  }

  QFormer(const Options& o, Context& context)
      : options_(o),
        context_(context),
        queries_(register_parameter("query_tokens",
                                    at::empty({1, o.queries, o.width}).normal_(0, o.init_std))),
        norm_(add<layers::Norm>(*this, "layernorm", o.width,
                                layers::NormOptions{.eps = o.norm_eps})) {
    for (std::int64_t i = 0; i < o.depth; ++i) {
      const auto layer =
          add<Layer>(*this, c10::str("encoder.layer.", i), i % o.cross_every == 0, o);
      layers_.emplace_back(layer, declare_mixed_block(context, layer->parameters()));
    }
  }

  Fields forward(const Fields& in) override {
    const at::Tensor source = in.tensor("tokens");
    if (source.dim() != 3 || source.size(2) != options_.input_width)
      throw Error("expected tokens of [N, T, ", options_.input_width, "]; set `input_width`");
    at::Tensor x = at::dropout(norm_->forward(queries_).expand({source.size(0), -1, -1}),
                               options_.dropout, is_training());
    for (const auto& [layer, block] : layers_) {
      x = context_.block(block, {x, source}, [layer = layer](const Tensors& inputs) {
        return Tensors{layer->forward(inputs[0], inputs[1])};
      })[0];
    }
    return {{"tokens", x}};
  }

 private:
  Options options_;
  Context& context_;
  at::Tensor queries_;
  std::shared_ptr<layers::Norm> norm_;
  std::vector<std::pair<std::shared_ptr<Layer>, Block>> layers_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, qformer, trainyard::QFormer)
