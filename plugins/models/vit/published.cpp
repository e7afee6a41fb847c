// What the descriptions of ViTs cannot say: timm's names of sizes, the four sets of tensor names
// that the option `names` offers, and the resizing of positions.
#include <regex>

#include "options.hpp"

namespace trainyard::vit {
namespace {

// timm's architecture is vit_SIZE_patchP_SIDE, and its model_args override what that implies.
void spell_out_timm(Value& config) {
  if (!config["architecture"].is_text()) return;
  static const std::map<std::string, std::array<int, 3>> sizes{{"tiny", {192, 12, 3}},
                                                               {"small", {384, 12, 6}},
                                                               {"base", {768, 12, 12}},
                                                               {"large", {1024, 24, 16}},
                                                               {"huge", {1280, 32, 16}}};
  static const std::regex form(R"((?:vit|deit)_([a-z]{1,5})_patch(\d{1,5})_(\d{1,5}))");
  const std::string name = config["architecture"].as_text().substr(0, 64);
  std::smatch words;
  if (!std::regex_match(name, words, form) || !sizes.contains(words[1]))
    throw Error("it describes a model of the kind \"", name, "\", which is no plain ViT");
  const auto [width, depth, heads] = sizes.at(words[1]);
  Value all = Value::table({{"embed_dim", width},
                            {"depth", depth},
                            {"num_heads", heads},
                            {"patch_size", std::stoi(words[2])},
                            {"img_size", std::stoi(words[3])}});
  for (const auto& [key, value] : config["model_args"].entries()) all.set(key, value);
  config.set("model_args", all);
}

void complete(Value& options) {
  const Value size = options["image_size"];
  options.set("image_size", size.is_list()
                                ? Value::list({size.items().front(), size.items().back()})
                                : Value::list({size, size}));
  if (options["mlp_width"].is_none()) options.set("mlp_width", 4 * options["width"].as_integer());
  const bool has_head = options["classes"].is_number() && options["classes"] != 0;
  options.set(has_head ? "projection" : "pool", {});  // No published classifier reads `features`.
}

}  // namespace

const families::Kind& kind() {
  static const families::Kind kind{
      "vit",
      [] { return families::schema_of(describe); },
      spell_out_timm,
      complete,
      {"family", "names", "lora", "init_std", "dropout", "attention_dropout", "drop_path"}};
  return kind;
}

bool joins_attention(const std::string& names) {
  return names == "timm" || names == "Blip2VisionModel";
}

std::string usual_family(const std::string& names) {
  return names == "timm" ? "timm_vit" : names == "Blip2VisionModel" ? "blip2_vision" : "vit";
}

std::string names_of(const std::string& family) {
  for (const char* names : {"timm", "Blip2VisionModel"}) {
    if (usual_family(names) == family) return names;
  }
  return Options().names;
}

NamedTensors named_as(const std::string& names, const NamedTensors& tensors) {
  const std::map<std::string, at::Tensor> by_name(tensors.begin(), tensors.end());
  const auto respelt = [](const std::string& name, const char* from, const char* to) {
    return layers::renamed({{name, {}}}, {{from, to}}).front().first;
  };
  NamedTensors result;
  for (const auto& [name, tensor] : tensors) {
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (!joins_attention(names) && has(".qkv.")) {
      for (int i = 0; const char* part : {".q_proj.", ".k_proj.", ".v_proj."})
        result.emplace_back(respelt(name, ".qkv.", part), tensor.chunk(3)[i++]);
    } else if (joins_attention(names) && has(".q_proj.")) {
      result.emplace_back(respelt(name, ".q_proj.", ".qkv."),
                          at::cat({tensor, by_name.at(respelt(name, ".q_", ".k_")),
                                   by_name.at(respelt(name, ".q_", ".v_"))}));
    } else if (!joins_attention(names) || !(has(".k_proj.") || has(".v_proj."))) {
      result.emplace_back(name, tensor);
    }
  }
  return layers::renamed(result, renaming(names));
}

at::Tensor resized_positions(const at::Tensor& table, at::IntArrayRef from, at::IntArrayRef to) {
  const std::int64_t extra = table.size(1) - from[0] * from[1];
  const at::Tensor all = table.to(at::kFloat);
  const at::Tensor grid = all.slice(1, extra).mT().unflatten(2, from);
  return at::cat({all.slice(1, 0, extra), at::upsample_bicubic2d(grid, to, false).flatten(2).mT()},
                 1);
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
