#include "bpe.hpp"

#include <queue>

namespace trainyard::tokens {
namespace {

constexpr std::int64_t kMaxId = 1 << 24;

std::uint64_t key_of(std::int32_t left, std::int32_t right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

bool has_target(std::string_view marks) {
  return std::ranges::any_of(marks, [](char mark) { return (mark & kTarget) != 0; });
}

}  // namespace

Bpe::Bpe(Json model)
    : fuses_unknown_(entry(model, "fuse_unk", false)),
      ignores_merges_(entry(model, "ignore_merges", false)) {
  // Old files name no type.
  const std::string type = text_entry(
      model, "type", model["merges"].error() == simdjson::SUCCESS ? "BPE" : "without merges");
  if (type != "BPE") refuse("model", type);
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_entry(model, affix).empty()) refuse("option", affix);
  }
  if (entry(model, "dropout", 0.0) > 0) refuse("option", "dropout");

  for (const auto [token, id] : model["vocab"].get_object()) {
    if (id.get_uint64().value() >= kMaxId) throw Error("the id of '", token, "' is above ", kMaxId);
    vocabulary_[token] = static_cast<std::int32_t>(id.get_int64().value());
  }
  const auto need = [&](std::string_view token) {
    if (const auto id = id_of(token)) return *id;
    throw Error("it uses the token '", token, "', which is not in its vocabulary");
  };
  std::int32_t rank = 0;
  for (const Json merge : model["merges"].get_array()) {  // "left right", or [left, right].
    const std::string_view both = merge.is_string() ? merge.get_string().value() : "";
    const std::string_view left =
        merge.is_string() ? both.substr(0, both.find(' ')) : merge.at(0).get_string().value();
    const std::string_view right =
        merge.is_string() ? both.substr(both.find(' ') + 1) : merge.at(1).get_string().value();
    merges_[key_of(need(left), need(right))] = {rank++, need(std::string(left).append(right))};
  }
  if (const std::string unknown = text_entry(model, "unk_token"); !unknown.empty())
    unknown_ = need(unknown);
  for (int byte = 0; byte < 256 && entry(model, "byte_fallback", false); ++byte) {
    fallback_[byte] = id_of(std::string{'<', '0', 'x', "0123456789ABCDEF"[byte >> 4],
                                        "0123456789ABCDEF"[byte & 15], '>'});
  }
}

std::optional<std::int32_t> Bpe::id_of(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

const Bpe::Merge* Bpe::merge_of(std::int32_t left, std::int32_t right) const {
  const auto found = merges_.find(key_of(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

std::vector<Bpe::Symbol> Bpe::characters_of(TextView word) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.bytes.size());
  bool after_unknown = false;
  for (std::size_t at = 0; at < word.bytes.size(); at += character_size(word.bytes[at])) {
    const std::string_view character = word.bytes.substr(at, character_size(word.bytes[at]));
    const bool target = (word.marks[at] & kTarget) != 0;
    const bool fuses = std::exchange(after_unknown, false) && fuses_unknown_;
    if (const auto id = id_of(character)) {
      symbols.push_back({*id, target});
    } else if (std::ranges::all_of(
                   character, [&](std::uint8_t byte) { return fallback_[byte].has_value(); })) {
      for (const std::uint8_t byte : character) symbols.push_back({*fallback_[byte], target});
    } else if (unknown_) {
      if (!fuses) symbols.push_back({*unknown_, target});
      after_unknown = true;
    }
  }
  return symbols;
}

void Bpe::encode(TextView word, Encoding& out) const {
  if (const auto id = ignores_merges_ ? id_of(word.bytes) : std::nullopt) {
    out.ids.push_back(*id);
    return out.targets.push_back(has_target(word.marks));
  }
  std::vector<Symbol> symbols = characters_of(word);
  const auto count = static_cast<std::int32_t>(symbols.size());

  // Rank and place of each pair that could merge; the lowest goes first.
  using Candidate = std::pair<std::int32_t, std::int32_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](std::int32_t at) {
    return at < 0 || symbols[at].after >= count
               ? nullptr
               : merge_of(symbols[at].id, symbols[symbols[at].after].id);
  };
  const auto offer = [&](std::int32_t at) {
    if (const Merge* merge = merge_at(at)) queue.emplace(merge->rank, at);
  };
  for (std::int32_t i = 0; i < count; ++i) {
    symbols[i].before = i - 1;
    symbols[i].after = i + 1;
    offer(i);
  }
  while (!queue.empty()) {
    const auto [rank, at] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // A neighbour has changed since.
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.after];
    left = {merge->result, left.target || right.target, left.before, right.after};
    right.id = -1;
    if (left.after < count) symbols[left.after].before = at;
    offer(left.before);
    offer(at);
  }
  for (const Symbol& symbol : symbols) {
    if (symbol.id < 0) continue;
    out.ids.push_back(symbol.id);
    out.targets.push_back(symbol.target);
  }
}

}  // namespace trainyard::tokens
