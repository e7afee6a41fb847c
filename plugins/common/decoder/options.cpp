#include "options.hpp"

#include "../tokens/published.hpp"

namespace trainyard::decoder {
namespace {

using O = Options;

void describe_ports(Spec<Options>& spec) {
  spec.promise(Promise::capturable);
  spec.optional_input("ids", "int64 [N, T]");
  spec.optional_input("embeddings", "[N, T, width], in place of `ids`.");
  spec.optional_input("positions", "int64 [N, T]. By default 0, 1, ...");
  spec.optional_input("mask",
                      "[N, T], false on padding; or [N, T, T], true where a token sees another. By "
                      "default causal.");
  spec.optional_input(
      "segments",
      "int64 [N, T], in place of `mask`, for rows that hold several texts: 0 on padding, and "
      "another number on each text. Each text then runs as if it were alone.");
  spec.optional_input("lookup", "int64 [N, T]. As the only input, it runs the method `embed`.");
  spec.output("embeddings", "[N, T, width], from `lookup`.");
  spec.output("hidden", "[N, T, width], after the last norm.");
  spec.output("head",
              "[vocab_size, width]: the matrix that makes logits of it, for the loss next_token.");
  spec.output("logits", "[N, T, vocab_size], with the option of that name.");
  spec.method("embed", "Looks up `ids`, or `lookup`, of [N, T]; gives `embeddings`.", "lookup");
  spec.method("generate",
              "Continues `ids` or `embeddings`, with an optional `mask` for left padding, by up to "
              "`max_tokens`; gives the new `ids`, and -1 after a row's `stop`. `temperature` above "
              "0 samples, by `top_k`, `top_p` and `seed`. It also takes a `repetition_penalty`.");
  spec.method("extend",
              "Takes `ids` or `embeddings` with an optional `mask`, or else one more token and the "
              "`past` that it gave; gives the last token's `hidden`, and a new `past`.");
}

void describe_blocks(Spec<Options>& spec) {
  spec.option("norm", &O::norm, "RMSNorm or LayerNorm.").one_of({"rms", "layer"});
  spec.option("norms", &O::norms,
              "Whether a norm stands before each branch, after it and before the sum, or on both "
              "sides.")
      .one_of({"before", "after", "around"});
  spec.option("norm_offset", &O::norm_offset, "A norm scales by this plus its weight.");
  spec.option("query_key_norm", &O::query_key_norm,
              "A norm on queries and keys, over each head or over all heads together.")
      .one_of({"none", "each_head", "all_heads"});
  spec.option("gated", &O::gated, "Whether the MLPs have a gate, as in SwiGLU.");
  spec.option("output_bias", &O::output_bias,
              "Whether attention's last matrix has a bias. By default as `attention_bias`.");
  spec.option("embedding_scale", &O::embedding_scale, "The factor of the tokens' embeddings.");
  spec.option("embedding_dropout", &O::embedding_dropout, "The dropout rate of the embeddings.")
      .at_least(0)
      .below(1);
  spec.option("dropout", &O::dropout, "The dropout rate of each branch's output.")
      .at_least(0)
      .below(1);
  spec.option("score_scale", &O::score_scale,
              "The factor of attention's scores. By default 1 / sqrt(head_width).")
      .above(0);
  spec.option("score_cap", &O::score_cap, "Limits those scores softly: cap * tanh(score / cap).")
      .above(0);
  spec.option(
          "logit_cap", &O::logit_cap,
          "The same for the logits. `head` then holds the matrix as `weight`, and this as `cap`.")
      .above(0);
}

void describe_positions(Spec<Options>& spec) {
  spec.option("positions", &O::positions,
              "Rotary positions turn queries and keys. Learned ones are added to the tokens.")
      .one_of({"rotary", "learned"});
  spec.option("rotary_share", &O::rotary_share, "The share of each head's channels that is turned.")
      .above(0)
      .at_most(1);
  spec.option("rotary_layers", &O::rotary_layers,
              "The layers, counted from 0, that have rotary positions. By default all.")
      .at_least(0);
  spec.option("window", &O::window, "A sliding window: a token sees only this many, up to itself.")
      .at_least(1);
  spec.option("window_layers", &O::window_layers, "The layers with that window. By default all.")
      .at_least(0);
  spec.option("window_rope_theta", &O::window_rope_theta,
              "Gives those layers rotary positions of their own, with this base.")
      .above(0);
  spec.option("window_rope_scaling", &O::window_rope_scaling, "The `rope_scaling` of those.");
  spec.check([](const O& o) {
    if (o.window_rope_scaling && !o.window_rope_theta)
      throw OptionError("window_rope_scaling", "it needs window_rope_theta");
  });
}

void describe_experts(Spec<Options>& spec) {
  spec.output("balance",
              "[N], with experts: the balancing loss of transformers for each row, for the loss "
              "`mean`. It is `top_k` if the experts are used evenly.");
  spec.output("load", "[expert layers, experts]: their tokens, for the metric `expert_load`.");
  spec.option("experts", &O::experts, "The number of experts that replace an MLP.").at_least(0);
  spec.option("top_k", &O::top_k, "How many of them a token goes to.").at_least(1);
  spec.option("expert_width", &O::expert_width, "An expert's hidden width. By default `mlp_width`.")
      .at_least(1);
  spec.option("expert_layers", &O::expert_layers, "The layers with experts. By default all.")
      .at_least(0);
  spec.option("renormalize", &O::renormalize, "Makes the chosen experts' weights add up to 1.");
  spec.check([](const O& o) {
    if (o.experts > 0 && o.top_k > o.experts)
      throw OptionError("top_k", "it is ", o.top_k, ", but there are ", o.experts,
                        " experts; lower it");
  });
}

void complete(Value& options) {
  Spec<Options> spec;
  describe(spec);
  const Options o = spec.read(options);
  options.set("kv_heads", o.kv_heads.value_or(o.heads));
  options.set("head_width", o.head_size());
  options.set("mlp_width", o.mlp_size());
  options.set("expert_width", o.expert_width.value_or(o.mlp_size()));
  options.set("output_bias", o.output_bias.value_or(o.attention_bias));
  options.set("score_scale", o.score_scale.value_or(1 / std::sqrt(o.head_size())));
  for (const char* name : {"rope_scaling", "window_rope_scaling"})
    options.set(name, essential_scaling(options[name]));
  for (const auto& [name, layers, exist] :
       {std::tuple("rotary_layers", o.rotary_layers, true),
        {"window_layers", o.window_layers, o.window.has_value()},
        {"expert_layers", o.expert_layers, o.experts > 0}}) {
    Value::List& numbers = options.set(name, Value::list()).edit_items();
    for (std::int64_t i = 0; exist && i < o.depth; ++i) {
      if (includes(layers, i)) numbers.emplace_back(i);
    }
  }
}

}  // namespace

void LlamaLora::describe(Spec<LlamaLora>& spec) {
  layers::Lora::describe_sizes(spec);
  spec.option("targets", &LlamaLora::targets, "The matrices that get an adapter.")
      .min_length(1)
      .one_of(LlamaLora().targets);
}

void describe_llama(Spec<Options>& spec) {
  describe_ports(spec);
  spec.option("vocab_size", &O::vocab_size, "The number of tokens.").fact("vocab_size").at_least(1);
  tokens::offer_added_tokens(spec);
  spec.option("lora_tokens", &O::lora_tokens,
              "With `lora`: the ids of the tokens whose rows of the embeddings and the head train "
              "too. By "
              "default those that were added to a published model.")
      .at_least(0)
      .since("0.2");
  spec.option("width", &O::width, "The number of channels in each token's embedding.").at_least(1);
  spec.option("depth", &O::depth, "The number of layers.").at_least(1);
  spec.option("heads", &O::heads, "The number of attention heads in each layer.").at_least(1);
  spec.option("kv_heads", &O::kv_heads,
              "The number of heads of keys and values. By default `heads`.")
      .at_least(1);
  spec.option("head_width", &O::head_width, "The channels of a head. By default width / heads.")
      .at_least(2);
  spec.option("mlp_width", &O::mlp_width,
              "The MLPs' hidden width. By default 8/3 of `width`, rounded up to a multiple of 64.")
      .at_least(1);
  spec.option("activation", &O::activation, "The MLPs' activation.").one_of(layers::activations());
  spec.option("norm_eps", &O::norm_eps, "The epsilon of the norms.").above(0);
  spec.option("rope_theta", &O::rope_theta, "The base of the rotary positions.").above(0);
  spec.option("rope_scaling", &O::rope_scaling, "Stretches them over a longer context.");
  spec.option("max_positions", &O::max_positions,
              "The context that an export declares, and the number of learned positions.")
      .at_least(1);
  spec.option("tied", &O::tied, "The head is the embedding table.");
  spec.option("pad_id", &O::pad_id,
              "Looking this token up gives its embedding no gradient, as in transformers.")
      .at_least(0);
  spec.option("attention_bias", &O::attention_bias, "Whether attention's matrices have biases.");
  spec.option("mlp_bias", &O::mlp_bias, "Whether the MLPs' matrices have biases.");
  spec.option("attention_dropout", &O::attention_dropout,
              "The dropout rate of the attention weights.")
      .at_least(0)
      .below(1);
  spec.option("init_std", &O::init_std, "The standard deviation of the initial weights.").above(0);
  spec.option("logits", &O::logits, "Also compute that port, which can be large.");
  spec.splits([](const O& o, std::int64_t ranks) {
    layers::need_divisible("heads", o.heads, ranks);
    layers::need_divisible("kv_heads", o.kv_heads.value_or(o.heads), ranks);
    if (o.experts == 0 || o.expert_layers) layers::need_divisible("mlp_width", o.mlp_size(), ranks);
    if (o.experts > 0)
      layers::need_divisible("expert_width", o.expert_width.value_or(o.mlp_size()), ranks);
    layers::Lora::need_splittable(o.lora);
    layers::Lora::need_splittable(o.llama_lora);
  });
  spec.check([](const O& o) {
    if (o.vocab_size > 0 && o.pad_id >= o.vocab_size)
      throw OptionError("pad_id", "it must be below vocab_size (", o.vocab_size, ")");
    if (o.vocab_size > 0 &&
        std::ranges::any_of(o.lora_tokens, [&](std::int64_t id) { return id >= o.vocab_size; }))
      throw OptionError("lora_tokens", "each must be below vocab_size (", o.vocab_size, ")");
    if (o.heads % o.kv_heads.value_or(o.heads) != 0)
      throw OptionError("kv_heads", "`heads` (", o.heads, ") must be a multiple of it");
    if ((!o.head_width && o.width % o.heads != 0) ||
        (o.positions == "rotary" && (o.rotary_width() % 2 != 0 || o.rotary_width() == 0)))
      throw OptionError("heads", "they must divide `width` (", o.width,
                        ") into even parts; or give an even head_width");
  });
}

void describe(Spec<Options>& spec) {
  spec.doc(
      "A decoder-only language model of any supported family, which it learns from the config "
      "beside "
      "its `weights`. Its tensors have Llama's names in every family.");
  families::offer_family(spec);
  describe_llama(spec);
  layers::Lora::offer(spec);
  describe_blocks(spec);
  describe_positions(spec);
  describe_experts(spec);
}

const families::Kind& kind() {
  static const families::Kind kind{"causal_lm",
                                   [] { return families::schema_of(describe); },
                                   flatten_rope,
                                   complete,
                                   {"family", "added_tokens", "lora", "lora_tokens", "logits",
                                    "init_std", "pad_id", "dropout", "embedding_dropout"}};
  return kind;
}

}  // namespace trainyard::decoder
