#include "options.hpp"

#include "../published.hpp"

namespace trainyard::llama {

void RopeScaling::describe(Spec<RopeScaling>& spec) {
  using R = RopeScaling;
  spec.option("factor", &R::factor, "What the slow frequencies are divided by.").above(0);
  spec.option("low_freq_factor", &R::low_freq_factor,
              "Slow ones turn at most so often in the original context.")
      .above(0);
  spec.option("high_freq_factor", &R::high_freq_factor,
              "Those that turn more often than this stay as they are.")
      .above(0);
  spec.option("original_max_position_embeddings", &R::original_max_position_embeddings,
              "The original context.")
      .at_least(1);
}

void Lora::describe(Spec<Lora>& spec) {
  spec.option("rank", &Lora::rank, "Of each adapter.").at_least(1);
  spec.option("alpha", &Lora::alpha, "Its output is scaled by alpha / rank.").above(0);
  spec.option("dropout", &Lora::dropout, "Of its input.").at_least(0).below(1);
  spec.option("targets", &Lora::targets, "The matrices that get one.")
      .min_length(1)
      .one_of(Lora().targets);
}

void describe(Spec<Options>& spec) {
  using O = Options;
  spec.doc("A Llama language model, under the tensor names of transformers.");
  spec.optional_input("ids", "int64 [N, T]");
  spec.optional_input("embeddings", "[N, T, width], in place of `ids`.");
  spec.optional_input("positions", "int64 [N, T]. By default 0, 1, ...");
  spec.optional_input("mask",
                      "[N, T], false on padding; or [N, T, T], true where a token sees another. By "
                      "default causal.");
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
              "0 samples, by `top_k`, `top_p` and `seed`.");
  spec.method("extend",
              "Takes `ids` or `embeddings` with an optional `mask`, or else one more token and the "
              "`past` that it gave; gives the last token's `hidden`, and a new `past`.");
  spec.configure(options_for);
  spec.option("vocab_size", &O::vocab_size, "The number of tokens.").fact("vocab_size").at_least(1);
  spec.option("width", &O::width, "Of a token.").at_least(1);
  spec.option("depth", &O::depth, "The number of layers.").at_least(1);
  spec.option("heads", &O::heads, "Of the queries.").at_least(1);
  spec.option("kv_heads", &O::kv_heads, "Of keys and values. By default as many.").at_least(1);
  spec.option("head_width", &O::head_width, "By default width / heads.").at_least(2);
  spec.option("mlp_width", &O::mlp_width,
              "By default 8/3 of `width`, rounded up to a multiple of 64.")
      .at_least(1);
  spec.option("activation", &O::activation, "Of the MLPs' gates.").one_of(layers::activations());
  spec.option("norm_eps", &O::norm_eps, "Of the RMS norms.").above(0);
  spec.option("rope_theta", &O::rope_theta, "The base of the rotary positions.").above(0);
  spec.option("rope_scaling", &O::rope_scaling, "Llama 3's stretching of them.");
  spec.option("max_positions", &O::max_positions, "The context that an export declares.")
      .at_least(1);
  spec.option("tied", &O::tied, "The head is the embedding table.");
  spec.option("pad_id", &O::pad_id,
              "Looking this token up gives its embedding no gradient, as in transformers.")
      .at_least(0);
  spec.option("attention_bias", &O::attention_bias, "Whether attention's matrices have biases.");
  spec.option("mlp_bias", &O::mlp_bias, "Whether the MLPs' have.");
  spec.option("attention_dropout", &O::attention_dropout, "Of the attention weights.")
      .at_least(0)
      .below(1);
  spec.option("init_std", &O::init_std, "The deviation of the initial weights.").above(0);
  spec.option("lora", &O::lora, "Train only low-rank adapters, which `export` merges.");
  spec.option("logits", &O::logits, "Also compute that port, which can be large.");
  spec.check([](const O& o) {
    if (o.pad_id >= o.vocab_size)
      throw OptionError("pad_id", "it must be below vocab_size (", o.vocab_size, ")");
    if (o.heads % o.kv_heads.value_or(o.heads) != 0)
      throw OptionError("kv_heads", "`heads` (", o.heads, ") must be a multiple of it");
    if ((!o.head_width && o.width % o.heads != 0) || o.head_size() % 2 != 0)
      throw OptionError("heads", "they must divide `width` (", o.width,
                        ") into even parts; or give an even head_width");
    if (o.rope_scaling && o.rope_scaling->high_freq_factor <= o.rope_scaling->low_freq_factor)
      throw OptionError("rope_scaling", "high_freq_factor must be above low_freq_factor");
  });
}

const layers::Renaming& renaming() {
  static const layers::Renaming rules{
      {".norm1.", ".input_layernorm."}, {".norm2.", ".post_attention_layernorm."},
      {".attn.", ".self_attn."},        {".mlp.gate.", ".mlp.gate_proj."},
      {".mlp.fc1.", ".mlp.up_proj."},   {".mlp.fc2.", ".mlp.down_proj."}};
  return rules;
}

Value options_for(const Value& config) {
  if (config["model_type"] != "llama") throw Error("it describes ", published::kind_of(config));
  if (config.find("quantization_config") != nullptr) throw Error("its weights are quantised");
  Value options = published::take(config, {{"vocab_size", "vocab_size"},
                                           {"hidden_size", "width"},
                                           {"num_hidden_layers", "depth"},
                                           {"num_attention_heads", "heads"},
                                           {"num_key_value_heads", "kv_heads"},
                                           {"head_dim", "head_width"},
                                           {"intermediate_size", "mlp_width"},
                                           {"rms_norm_eps", "norm_eps"},
                                           {"rope_theta", "rope_theta"},
                                           {"max_position_embeddings", "max_positions"},
                                           {"tie_word_embeddings", "tied"},
                                           {"attention_bias", "attention_bias"},
                                           {"mlp_bias", "mlp_bias"},
                                           {"attention_dropout", "attention_dropout"},
                                           {"initializer_range", "init_std"}});
  if (config["pad_token_id"].is_number() && config["pad_token_id"].as_number() >= 0)
    options.set("pad_id", config["pad_token_id"]);
  if (config["hidden_act"].is_text())
    options.set("activation", published::activation(config["hidden_act"]));

  // transformers 5 has one table for all that is rotary.
  Value rope =
      config["rope_parameters"].is_table() ? config["rope_parameters"] : config["rope_scaling"];
  if (!rope["rope_theta"].is_none()) options.set("rope_theta", rope["rope_theta"]);
  const Value type = rope[rope.find("rope_type") != nullptr ? "rope_type" : "type"];
  if (type.is_none() || type == "default") return options;
  if (type != "llama3")
    throw Error("its rotary scaling is ", type.str(), ", and only llama3 is known");
  for (const char* key : {"rope_type", "type", "rope_theta"}) rope.erase(key);
  options.set("rope_scaling", rope);
  return options;
}

Value config_of(const Options& o) {
  Value config = Value::table(
      {{"architectures", Value::list({"LlamaForCausalLM"})},
       {"model_type", "llama"},
       {"torch_dtype", "float32"},
       {"vocab_size", o.vocab_size},
       {"hidden_size", o.width},
       {"num_hidden_layers", o.depth},
       {"num_attention_heads", o.heads},
       {"num_key_value_heads", o.kv_heads.value_or(o.heads)},
       {"head_dim", o.head_size()},
       {"intermediate_size", o.mlp_size()},
       {"hidden_act", o.activation == "gelu_tanh" ? "gelu_pytorch_tanh" : o.activation},
       {"rms_norm_eps", o.norm_eps},
       {"rope_theta", o.rope_theta},
       {"max_position_embeddings", o.max_positions},
       {"tie_word_embeddings", o.tied},
       {"attention_bias", o.attention_bias},
       {"mlp_bias", o.mlp_bias},
       {"attention_dropout", o.attention_dropout},
       {"initializer_range", o.init_std},
       {"bos_token_id", {}},
       {"eos_token_id", {}}});  // The tokenizer's files give these.
  if (o.pad_id) config.set("pad_token_id", *o.pad_id);
  if (const auto& scaling = o.rope_scaling) {
    config.set("rope_scaling", Value::table({{"rope_type", "llama3"},
                                             {"factor", scaling->factor},
                                             {"low_freq_factor", scaling->low_freq_factor},
                                             {"high_freq_factor", scaling->high_freq_factor},
                                             {"original_max_position_embeddings",
                                              scaling->original_max_position_embeddings}}));
  }
  return config;
}

}  // namespace trainyard::llama
