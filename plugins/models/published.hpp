// Reading a config.json of transformers.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::published {

/// The entries of `config` under the options' names, from pairs of key and option.
inline Value take(const Value& config,
                  std::initializer_list<std::pair<const char*, const char*>> keys) {
  Value options = Value::table();
  for (const auto& [key, option] : keys) {
    if (!config[key].is_none()) options.set(option, config[key]);
  }
  return options;
}

/// From its `hidden_act` to the name in layers::activations, where they differ.
inline Value activation(const Value& name) {
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return "gelu_tanh";
  return name == "swish" ? "silu" : name;
}

/// For a message: what kind of model it describes.
inline std::string kind_of(const Value& config) {
  const Value& kind =
      config.find("model_type") != nullptr ? config["model_type"] : config["architecture"];
  return kind.is_text() ? "a model of the kind " + kind.str() : "no kind of model";
}

}  // namespace trainyard::published
