// The components of tokenizer.json that come before and after its model.
#pragma once

#include <vector>

#include "pattern.hpp"

namespace trainyard::tokens {

using Emit = std::function<void(TextView)>;
/// Passes on what becomes of a text: one piece for a normalizer, and any number for a
/// pre-tokenizer.
using Step = std::function<void(TextView, const Emit&)>;
using Decoder = std::function<void(std::vector<std::string>&)>;

// Each takes the whole file, and refuses a component that it does not know.
std::vector<Step> read_normalizers(Json root);
std::vector<Step> read_pre_tokenizers(Json root);
std::vector<Decoder> read_decoders(Json root);

Text replaced(TextView text, const Pattern& pattern, const std::string& content);
Step replace(const Pattern& pattern, const std::string& content);
Step prepend(const std::string& prefix, bool unless_there, bool only_first);
/// When a Metaspace puts its mark in front: "always", "first" or "never".
std::string prepend_scheme(Json metaspace);
/// SentencePiece's table of replacements, from its text in base64.
Step precompiled(std::string_view encoded);

/// The printable character that stands for each byte in a byte-level vocabulary.
const std::array<std::string, 256>& byte_characters();

}  // namespace trainyard::tokens
