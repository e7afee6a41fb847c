#pragma once

#include <trainyard/layers/attention.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard::vit {

/// By default ViT-B/16.
struct Options : layers::LatentOptions {
  std::int64_t classes = 0;
  std::vector<std::int64_t> image_size{224};
  std::int64_t channels = 3;
  std::int64_t patch_size = 16;
  std::int64_t width = 768;
  std::int64_t depth = 12;
  std::int64_t heads = 12;
  std::optional<std::int64_t> mlp_width;
  std::string activation = "gelu";
  double norm_eps = 1e-12;
  double init_std = 0.02;
  std::string pool = "token";
  bool class_token = true;
  double dropout = 0;
  double attention_dropout = 0;
  double drop_path = 0;
  std::string names = "ViTForImageClassification";

  std::string positions = "learned";
  bool rotary_values = false;
  std::string attention = "plain";
  bool attention_bias = true;

  std::int64_t routed_experts = 0;
  std::int64_t shared_experts = 1;
  std::int64_t top_k = 2;
  std::optional<std::int64_t> expert_width;
  std::optional<std::vector<std::int64_t>> expert_layers;
  std::string gate = "softmax";
  double routed_scaling = 1;
};

void describe(Spec<Options>& spec);

/// From the layers' own names to those that `names` asks for.
layers::Renaming renaming(const std::string& names);
/// The options that a config.json of transformers or timm implies.
Value options_for(const Value& config);

}  // namespace trainyard::vit
