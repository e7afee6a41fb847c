// The names and configs of published ViTs.
#include "../published.hpp"

#include "options.hpp"

namespace trainyard::vit {
namespace {

Value from_transformers(const Value& config) {
  Value options = published::take(config, {{"image_size", "image_size"},
                                           {"num_channels", "channels"},
                                           {"patch_size", "patch_size"},
                                           {"hidden_size", "width"},
                                           {"num_hidden_layers", "depth"},
                                           {"num_attention_heads", "heads"},
                                           {"intermediate_size", "mlp_width"},
                                           {"layer_norm_eps", "norm_eps"},
                                           {"qkv_bias", "attention_bias"},
                                           {"hidden_dropout_prob", "dropout"},
                                           {"attention_probs_dropout_prob", "attention_dropout"}});
  if (config["hidden_act"].is_text())
    options.set("activation", published::activation(config["hidden_act"]));
  if (config["architectures"] == Value::list({"ViTModel"})) options.set("names", "ViTModel");
  return options;
}

// Its files leave out what has the default value.
Value from_blip2(const Value& config) {
  Value options = Value::table({{"names", "Blip2VisionModel"},
                                {"classes", 0},
                                {"patch_size", 14},
                                {"width", 1408},
                                {"depth", 39},
                                {"heads", 16},
                                {"mlp_width", 6144},
                                {"norm_eps", 1e-6}});
  const Value given = from_transformers(config);
  for (const auto& [name, value] : given.entries()) options.set(name, value);
  return options;
}

// Its architecture is vit_SIZE_patchP_SIDE. Any further word changes what is computed.
Value from_timm(const Value& config) {
  static const std::map<std::string, std::array<int, 3>> sizes{{"tiny", {192, 12, 3}},
                                                               {"small", {384, 12, 6}},
                                                               {"base", {768, 12, 12}},
                                                               {"large", {1024, 24, 16}},
                                                               {"huge", {1280, 32, 16}}};
  const std::vector<std::string_view> words = c10::split(config["architecture"].as_text(), '_');
  const auto is_number = [](std::string_view word) {
    return !word.empty() && word.size() < 6 &&
           word.find_first_not_of("0123456789") == std::string::npos;
  };
  if (words.size() != 4 || (words[0] != "vit" && words[0] != "deit") ||
      !sizes.contains(std::string(words[1])) || !words[2].starts_with("patch") ||
      !is_number(words[2].substr(5)) || !is_number(words[3])) {
    throw Error("it describes ", published::kind_of(config));
  }
  if (config["global_pool"].is_text() && config["global_pool"] != "token")
    throw Error("its global_pool is ", config["global_pool"].str());
  const auto [width, depth, heads] = sizes.at(std::string(words[1]));
  Value options = Value::table({{"names", "timm"},
                                {"norm_eps", 1e-6},
                                {"width", width},
                                {"depth", depth},
                                {"heads", heads},
                                {"patch_size", std::stoi(std::string(words[2].substr(5)))},
                                {"image_size", std::stoi(std::string(words[3]))}});
  const Value changed = published::take(config["model_args"], {{"embed_dim", "width"},
                                                               {"depth", "depth"},
                                                               {"num_heads", "heads"},
                                                               {"img_size", "image_size"},
                                                               {"patch_size", "patch_size"},
                                                               {"in_chans", "channels"}});
  if (changed.entries().size() != config["model_args"].entries().size())
    throw Error("not all of its model_args are known: ", config["model_args"].str());
  for (const auto& [name, value] : changed.entries()) options.set(name, value);
  return options;
}

}  // namespace

Value options_for(const Value& config) {
  if (config["model_type"] == "vit") return from_transformers(config);
  if (config["model_type"] == "blip-2") return from_blip2(config["vision_config"]);
  if (config["model_type"] == "blip_2_vision_model") return from_blip2(config);
  if (config["architecture"].is_text()) return from_timm(config);
  throw Error("it describes ", published::kind_of(config));
}

layers::Renaming renaming(const std::string& names) {
  if (names == "timm") return {{"attn.o_proj", "attn.proj"}};
  if (names == "Blip2VisionModel") {
    return {{"^cls_token", "embeddings.class_embedding"},
            {"^pos_embed", "embeddings.position_embedding"},
            {"^patch_embed.proj", "embeddings.patch_embedding"},
            {"^blocks", "encoder.layers"},
            {"^norm", "post_layernorm"},
            {".norm", ".layer_norm"},
            {".attn.o_proj", ".attn.projection"},
            {".attn.", ".self_attn."}};
  }
  const std::string base = names == "ViTModel" ? "" : "vit.";
  return {{"^cls_token", base + "embeddings.cls_token"},
          {"^pos_embed", base + "embeddings.position_embeddings"},
          {"^patch_embed.proj", base + "embeddings.patch_embeddings.projection"},
          {"^blocks", base + "encoder.layer"},
          {"^norm", base + "layernorm"},
          {"^head", "classifier"},
          {".norm1.", ".layernorm_before."},
          {".norm2.", ".layernorm_after."},
          {".attn.q_proj", ".attn.query"},
          {".attn.k_proj", ".attn.key"},
          {".attn.v_proj", ".attn.value"},
          {".attn.o_proj", ".attention.output.dense"},
          {".attn.", ".attention.attention."},
          {".mlp.fc1", ".intermediate.dense"},
          {".mlp.fc2", ".output.dense"}};
}

}  // namespace trainyard::vit
