#pragma once

#include <trainyard/layers/basic.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard::llama {

/// Llama 3's, under the names of its config.
struct RopeScaling {
  double factor = 8;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  std::int64_t original_max_position_embeddings = 8192;

  static void describe(Spec<RopeScaling>& spec);
};

struct Lora : layers::LoraOptions {
  std::vector<std::string> targets{"q_proj",    "k_proj",  "v_proj",   "o_proj",
                                   "gate_proj", "up_proj", "down_proj"};

  static void describe(Spec<Lora>& spec);
};

struct Options {
  std::int64_t vocab_size = 0;
  std::int64_t width = 256;
  std::int64_t depth = 4;
  std::int64_t heads = 4;
  std::optional<std::int64_t> kv_heads;
  std::optional<std::int64_t> head_width;
  std::optional<std::int64_t> mlp_width;
  std::string activation = "silu";
  double norm_eps = 1e-6;
  double rope_theta = 10000;
  std::optional<RopeScaling> rope_scaling;
  std::int64_t max_positions = 2048;
  bool tied = false;
  std::optional<std::int64_t> pad_id;
  bool attention_bias = false;
  bool mlp_bias = false;
  double attention_dropout = 0;
  double init_std = 0.02;
  std::optional<Lora> lora;
  bool logits = false;

  std::int64_t head_size() const { return head_width.value_or(width / heads); }
  std::int64_t mlp_size() const { return mlp_width.value_or((8 * width / 3 + 63) / 64 * 64); }
};

void describe(Spec<Options>& spec);

/// From the layers' own names to those of transformers.
const layers::Renaming& renaming();
/// From a config.json, and back.
Value options_for(const Value& config);
Value config_of(const Options& options);

}  // namespace trainyard::llama
