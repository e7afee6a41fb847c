// The model of tokenizer.json, which turns one word into tokens.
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
  /// A special token that untrusted text spelt, and that therefore stayed text.
  std::optional<std::int64_t> spelt;

  void add(std::int64_t id, std::string_view marks);
};

class Vocabulary {
 public:
  /// BPE, WordPiece or Unigram. It keeps views of `model`.
  static std::unique_ptr<Vocabulary> read(Json model);
  virtual ~Vocabulary() = default;

  const std::unordered_map<std::string_view, std::int32_t>& tokens() const { return ids_; }
  std::optional<std::int32_t> id_of(std::string_view token) const;

  /// Appends a word's tokens.
  virtual void encode(TextView word, Encoding& out) const = 0;
  /// Says that this is a special token, which no word may turn into.
  virtual void reserve(std::int32_t /*id*/) {}

 protected:
  void add(std::string_view token, std::uint64_t id);
  /// From an object of tokens and their ids.
  void add_all(Json tokens);
  std::int32_t need(std::string_view token) const;
  /// Looks for the tokens <0x00> to <0xFF>, if the model has `byte_fallback`.
  void find_bytes(Json model);
  /// Those tokens for some text, or none if it lacks one.
  std::vector<std::int32_t> as_bytes(std::string_view text) const;

 private:
  std::unordered_map<std::string_view, std::int32_t> ids_;
  std::array<std::optional<std::int32_t>, 256> bytes_;
};

std::unique_ptr<Vocabulary> read_bpe(Json model);
std::unique_ptr<Vocabulary> read_unigram(Json model);
std::unique_ptr<Vocabulary> read_word_piece(Json model);

}  // namespace trainyard::tokens
