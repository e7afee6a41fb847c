// What a language model needs beside its weights to answer as it was trained to.
#pragma once

#include "../chat/chat.hpp"
#include "../tokens/published.hpp"

namespace trainyard::decoder {

struct Serving {
  /// The arguments are those of an Exporter::Request. Throws tokens::NoTokenizer.
  Serving(const Value& pipeline, const Value& table, const std::vector<std::string>& sources,
          const Context& context);

  /// Renders as the pipeline's conversations were; or else by the model's own template.
  void use_chat();
  /// The template to publish, if there is one. `facts` are the training set's. If it `insists`, its
  /// caller cannot change its variables.
  std::optional<std::string> chat_template(const Value& facts, bool insists = false) const;
  /// The tokenizer's files with that template, and generation_config.json.
  std::map<std::string, std::string> files(const Value& facts) const;

  const Context& context;
  tokens::TokenizerOptions source;
  tokens::Tokenizer tokenizer;
  chat::TemplateOptions format;
  /// Set from the start if the pipeline has conversations.
  std::optional<chat::Chat> chat;
  /// The source's generation_config.json, with every stop token.
  Value generation;
  /// The usual one comes first.
  std::vector<std::int64_t> stops;
};

}  // namespace trainyard::decoder
