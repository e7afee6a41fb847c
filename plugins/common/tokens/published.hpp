// A published model's tokenizer: what its stages learn of it, and its files in an export.
#pragma once

#include "tokenizer.hpp"

namespace trainyard::tokens {

template <class Options>
void offer_added_tokens(Spec<Options>& spec) {
  spec.option(
          "added_tokens", &Options::added_tokens,
          "Special tokens to add to its tokenizer. Every stage that tokenizes gets them, and the "
          "embeddings grow if they must.")
      .since("0.2");
}

/// The options with room for the added tokens, and the facts `tokenizer` and `added_tokens`.
/// `pipeline` is that of the run that trained the model, or none.
Configured with_tokenizer_facts(Value options, const Value& given, ModelSource& source,
                                const Value& pipeline);

/// The files from which transformers loads the same tokenizer. `source` is where it came from.
/// `changes` are laid over its tokenizer_config.json.
std::map<std::string, std::string> published_files(const Tokenizer& tokenizer,
                                                   const std::filesystem::path& source,
                                                   const Context& context,
                                                   const Value& changes = {});

/// The first stage of the pipeline's training set that has a tokenizer, or none.
Value tokenizing_stage(const Value& pipeline);

/// Adds the files of that stage's tokenizer, or else of the one beside the model's weights.
void add_tokenizer(Exporter::Folder& folder, const Exporter::Request& request,
                   const Context& context, const Value& changes = {});

}  // namespace trainyard::tokens
