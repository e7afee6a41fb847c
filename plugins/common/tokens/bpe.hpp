// The model of tokenizer.json: a vocabulary, and the merges that build its tokens.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "text.hpp"

namespace trainyard::tokens {

struct Encoding {
  std::vector<std::int64_t> ids;
  /// Whether any byte of each token was a target.
  std::vector<bool> targets;
};

class Bpe {
 public:
  /// Keeps views of `model`.
  explicit Bpe(Json model);

  const std::unordered_map<std::string_view, std::int32_t>& vocabulary() const {
    return vocabulary_;
  }
  std::optional<std::int32_t> id_of(std::string_view token) const;

  /// Appends a word's tokens. A character with no token, no fallback and no unknown token is
  /// dropped, as the `tokenizers` library drops it.
  void encode(TextView word, Encoding& out) const;

 private:
  struct Merge {
    std::int32_t rank;
    std::int32_t result;
  };
  struct Symbol {
    std::int32_t id;  // Negative once it is merged away.
    bool target;
    std::int32_t before = 0;
    std::int32_t after = 0;
  };

  std::vector<Symbol> characters_of(TextView word) const;
  const Merge* merge_of(std::int32_t left, std::int32_t right) const;

  std::unordered_map<std::string_view, std::int32_t> vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::array<std::optional<std::int32_t>, 256> fallback_;
  std::optional<std::int32_t> unknown_;
  bool fuses_unknown_;
  bool ignores_merges_;
};

}  // namespace trainyard::tokens
