// The components of tokenizer.json that come before and after its model.
#pragma once

#include <vector>

#include "text.hpp"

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

/// The printable character that stands for each byte in a byte-level vocabulary.
const std::array<std::string, 256>& byte_characters();

}  // namespace trainyard::tokens
