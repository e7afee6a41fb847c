#include "options.hpp"

namespace trainyard::vit {
namespace {

void describe_backbone(Spec<Options>& spec) {
  using O = Options;
  spec.option("classes", &O::classes, "The number of logits; 0 for no head.")
      .fact("classes")
      .at_least(0);
  spec.option("image_size", &O::image_size,
              "A side, or [height, width]. A published table of positions is resized to fit.")
      .min_length(1)
      .at_least(1);
  spec.option("channels", &O::channels, "Of the pictures.").at_least(1);
  spec.option("patch_size", &O::patch_size, "The side of a patch.").at_least(1);
  spec.option("width", &O::width, "Of a token.").at_least(1);
  spec.option("depth", &O::depth, "The number of layers.").at_least(1);
  spec.option("heads", &O::heads, "Of attention.").at_least(1);
  spec.option("mlp_width", &O::mlp_width, "By default 4 times `width`.").at_least(1);
  spec.option("activation", &O::activation, "In the MLPs.").one_of(layers::activations());
  spec.option("norm_eps", &O::norm_eps, "Of the layer norms.").above(0);
  spec.option("init_std", &O::init_std, "The deviation of the initial weights.").above(0);
  spec.option("pool", &O::pool, "The head reads the class token, the patches' mean, or both.")
      .one_of({"token", "mean", "token_and_mean"});
  spec.option("class_token", &O::class_token, "Whether a learned token comes before the patches.");
  spec.option("dropout", &O::dropout, "Of the embeddings and each branch's output.")
      .at_least(0)
      .below(1);
  spec.option("attention_dropout", &O::attention_dropout, "Of the attention weights.")
      .at_least(0)
      .below(1);
  spec.option("drop_path", &O::drop_path,
              "Stochastic depth, growing from 0 to this in the last layer.")
      .at_least(0)
      .below(1);
  spec.option("names", &O::names, "Whose tensor names it has: a class of transformers, or timm.")
      .one_of({"ViTForImageClassification", "ViTModel", "Blip2VisionModel", "timm"});
  spec.check([](const O& o) {
    if (!o.class_token && o.classes > 0 && o.pool != "mean")
      throw OptionError("pool",
                        R"(there is no class token for the head to read; set it to "mean")");
    const auto fits = [&](std::int64_t side) {
      return side % o.patch_size == 0 || (o.drops_margin && side > o.patch_size);
    };
    if (o.image_size.size() > 2 || !std::ranges::all_of(o.image_size, fits)) {
      throw OptionError("image_size",
                        "expected one or two sides that are multiples of patch_size (",
                        o.patch_size, "), got ", at::IntArrayRef(o.image_size));
    }
  });
}

void describe_variants(Spec<Options>& spec) {
  using O = Options;
  layers::Lora::offer(spec).since("0.2");
  spec.option("gated", &O::gated, "Whether the MLPs have a gate, as in SwiGLU.").since("0.2");
  spec.option("layer_scale", &O::layer_scale,
              "LayerScale: multiplies each branch by a learned vector that starts at this value.")
      .since("0.2");
  spec.option("patch_bias", &O::patch_bias, "Whether the patches' embedding has a bias.")
      .since("0.2");
  spec.option("drops_margin", &O::drops_margin,
              "Allows sides that are no multiples of `patch_size`, and ignores the rest at the "
              "bottom and right.")
      .since("0.2");
  spec.option("first_norm", &O::first_norm, "A norm before the first layer, as in CLIP.")
      .since("0.2");
  spec.option("norm_tokens", &O::norm_tokens,
              "With false, the last norm is only for `features`, as in CLIP.")
      .since("0.2");
  spec.option("attention_pool", &O::attention_pool,
              "A learned query reads the tokens to make `features`, as in SigLIP.")
      .since("0.2");
  spec.option("projection", &O::projection, "A matrix takes `features` to this width.")
      .at_least(1)
      .since("0.2");
}

void describe_attention(Spec<Options>& spec) {
  using O = Options;
  spec.option(
          "positions", &O::positions,
          "Learned and sinusoidal ones are added to the tokens; rotary ones turn queries and keys.")
      .one_of({"learned", "sinusoidal", "rotary"});
  spec.option("rotary_values", &O::rotary_values, "Rotary positions turn the values too.");
  spec.option("attention", &O::attention,
              "Latent attention is DeepSeek-V3's, with rotary positions of its own.")
      .one_of({"plain", "latent"});
  spec.option("attention_bias", &O::attention_bias,
              "Whether queries, keys and values have biases.");
  spec.option("q_lora_rank", &O::query_rank, "Latent: the rank of the queries; 0 for full.")
      .at_least(0);
  spec.option("kv_lora_rank", &O::key_value_rank, "Latent: the rank of keys and values.")
      .at_least(1);
  spec.option("qk_nope_head_dim", &O::plain_width, "Latent: a head's channels without positions.")
      .at_least(1);
  spec.option("qk_rope_head_dim", &O::rotary_width, "Latent: a head's channels with them.")
      .at_least(2);
  spec.option("v_head_dim", &O::value_width, "Latent: the width of a head's values.").at_least(1);
  spec.check([](const O& o) {
    const bool plain = o.attention == "plain";
    if (plain && o.width % o.heads != 0)
      throw OptionError("heads", "the width ", o.width, " is no multiple of ", o.heads,
                        "; change one");
    if (plain && o.positions == "rotary" && o.width / o.heads % 2 != 0)
      throw OptionError("positions", "rotary positions need heads of an even width, not ",
                        o.width / o.heads);
    if (o.positions == "sinusoidal" && o.width % 2 != 0)
      throw OptionError("positions", "sinusoidal positions need an even width, not ", o.width);
    if (o.rotary_values && (!plain || o.positions != "rotary"))
      throw OptionError("rotary_values",
                        R"(it needs positions = "rotary" and attention = "plain")");
    if (o.rotary_width % 2 != 0)
      throw OptionError("qk_rope_head_dim", "expected an even number, got ", o.rotary_width);
  });
}

void describe_experts(Spec<Options>& spec) {
  using O = Options;
  spec.option("routed_experts", &O::routed_experts, "In each expert layer.").at_least(0);
  spec.option("shared_experts", &O::shared_experts,
              "They see every token, as one MLP of their joint width.")
      .at_least(0);
  spec.option("top_k", &O::top_k, "How many routed experts a token goes to.").at_least(1);
  spec.option("expert_width", &O::expert_width, "By default `mlp_width`.").at_least(1);
  spec.option("expert_layers", &O::expert_layers,
              "Counted from 0. By default all; the others have a plain MLP.")
      .min_length(1)
      .at_least(0);
  spec.option("gate", &O::gate,
              "A softmax over all experts, or sigmoids that are normalised over the chosen.")
      .one_of({"softmax", "sigmoid"});
  spec.option("routed_scaling", &O::routed_scaling, "The factor of the routed experts' sum.");
  spec.splits([](const O& o, std::int64_t ranks) {
    layers::need_divisible("heads", o.heads, ranks);
    const std::int64_t hidden = o.mlp_width.value_or(4 * o.width);
    if (o.expert_layers || !o.expert_width) layers::need_divisible("mlp_width", hidden, ranks);
    layers::need_divisible("expert_width", o.expert_width.value_or(hidden), ranks);
    layers::Lora::need_splittable(o.lora);
  });
  spec.check([](const O& o) {
    if (o.routed_experts + o.shared_experts == 0)
      throw OptionError("shared_experts",
                        "there is no expert at all; raise this or routed_experts");
    if (o.routed_experts > 0 && o.top_k > o.routed_experts)
      throw OptionError("top_k", "it is ", o.top_k, ", but there are ", o.routed_experts,
                        " routed experts; lower it");
    if (o.expert_layers && std::ranges::max(*o.expert_layers) >= o.depth)
      throw OptionError("expert_layers", "the layers are numbered from 0 to ", o.depth - 1);
  });
}

}  // namespace

void describe(Spec<Options>& spec) {
  spec.doc("A vision transformer, with a choice of positions and attention, and optional experts.");
  spec.input("image", "[N, channels, height, width], floating point.");
  spec.output("logits", "[N, classes]");
  spec.output("tokens", "[N, tokens, width], after the last norm; the class token comes first.");
  spec.output(
      "features",
      "[N, width], or [N, projection]: the attention pool's result, or else the class token, "
      "or else the patches' mean.");
  spec.output(
      "balance",
      "[N], with routed experts: their balancing term, averaged over layers, for the loss `mean`.");
  spec.output(
      "load",
      "[expert layers, experts], with routed experts: their tokens, for the metric `expert_load`.");
  families::offer_family(spec);
  describe_backbone(spec);
  describe_variants(spec);
  describe_attention(spec);
  describe_experts(spec);
}

}  // namespace trainyard::vit
