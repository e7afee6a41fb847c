#include "vocabulary.hpp"

#include <algorithm>

namespace trainyard::tokens {

void Encoding::add(std::int64_t id, std::string_view marks) {
  ids.push_back(id);
  targets.push_back(std::ranges::any_of(marks, [](char mark) { return (mark & kTarget) != 0; }));
}

std::unique_ptr<Vocabulary> Vocabulary::read(Json model) {
  const auto has = [&](const char* key) { return model[key].error() == simdjson::SUCCESS; };
  // Old files name no type.
  const std::string type = text_entry(model, "type",
                                      has("merges")                     ? "BPE"
                                      : has("max_input_chars_per_word") ? "WordPiece"
                                      : has("unk_id")                   ? "Unigram"
                                                                        : "without a type");
  if (type == "BPE") return read_bpe(model);
  if (type == "WordPiece") return read_word_piece(model);
  if (type != "Unigram") refuse("model", type);
  return read_unigram(model);
}

std::optional<std::int32_t> Vocabulary::id_of(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

void Vocabulary::add(std::string_view token, std::uint64_t id) {
  constexpr std::uint64_t kMaxId = 1 << 24;
  if (id >= kMaxId) throw Error("the id of '", token, "' is above ", kMaxId);
  ids_[token] = static_cast<std::int32_t>(id);
}

void Vocabulary::add_all(Json tokens) {
  for (const auto [token, id] : tokens.get_object()) add(token, id.get_uint64());
}

std::int32_t Vocabulary::need(std::string_view token) const {
  if (const auto id = id_of(token)) return *id;
  throw Error("it uses the token '", token, "', which is not in its vocabulary");
}

void Vocabulary::find_bytes(Json model) {
  for (int byte = 0; byte < 256 && entry(model, "byte_fallback", false); ++byte) {
    bytes_[byte] = id_of(std::string{'<', '0', 'x', "0123456789ABCDEF"[byte >> 4],
                                     "0123456789ABCDEF"[byte & 15], '>'});
  }
}

std::vector<std::int32_t> Vocabulary::as_bytes(std::string_view text) const {
  std::vector<std::int32_t> ids;
  for (const std::uint8_t byte : text) {
    const std::optional<std::int32_t> id = bytes_[byte];
    if (!id) return {};
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace trainyard::tokens
