// The table holds its trie's size in four bytes, a double-array trie in the layout of Darts-clone,
// and then the replacements, each of which ends in a zero.
#include <openssl/evp.h>

#include <cstring>

#include "steps.hpp"

namespace trainyard::tokens {
namespace {

class Replacements {
 public:
  explicit Replacements(std::string_view encoded) {
    std::string bytes(encoded.size(), '\0');
    const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                     reinterpret_cast<const unsigned char*>(encoded.data()),
                                     static_cast<int>(encoded.size()));
    std::uint32_t trie_size = 0;
    if (size >= 4) std::memcpy(&trie_size, bytes.data(), 4);
    if (size < 8 || trie_size < 4 || std::cmp_greater(trie_size, size - 4))
      throw Error("its precompiled_charsmap is damaged");
    units_.resize(trie_size / 4);
    std::memcpy(units_.data(), &bytes[4], 4 * units_.size());
    texts_ = bytes.substr(4 + trie_size, size - 4 - trie_size);
    if (!simdjson::validate_utf8(texts_)) throw Error("its precompiled_charsmap is damaged");
  }

  // What replaces the shortest start of `text` that has an entry.
  std::optional<std::string_view> find(std::string_view text) const {
    std::size_t node = offset_of(units_[0]);
    for (const std::uint8_t byte : text) {
      node ^= byte;
      if (byte == 0 || node >= units_.size() || (units_[node] & 0x800000ffU) != byte) break;
      const bool has_leaf = (units_[node] & 0x100U) != 0;
      node ^= offset_of(units_[node]);
      if (!has_leaf) continue;
      const std::size_t start = node < units_.size() ? units_[node] & 0x7fffffffU : SIZE_MAX;
      if (start >= texts_.size() || !starts_character(texts_[start])) break;
      return texts_.c_str() + start;
    }
    return std::nullopt;
  }

 private:
  static std::size_t offset_of(std::uint32_t unit) {
    return std::size_t{unit >> 10} << ((unit & 0x200U) >> 6);
  }

  std::vector<std::uint32_t> units_;
  std::string texts_;
};

// As the `tokenizers` library does it: a short grapheme cluster as a whole, or else each character.
void add_cluster(TextView cluster, const Replacements& table, Text& out) {
  if (const auto whole = cluster.bytes.size() < 6 ? table.find(cluster.bytes) : std::nullopt) {
    out.add(*whole, cluster.marks[0]);
    return;
  }
  for_each_character(
      cluster.bytes, [&](std::int32_t /*point*/, std::size_t begin, std::size_t end) {
        const TextView character = cluster.part(begin, end);
        out.add(table.find(character.bytes).value_or(character.bytes), character.marks[0]);
      });
}

}  // namespace

Step precompiled(std::string_view encoded) {
  if (encoded.empty()) return [](TextView text, const Emit& emit) { emit(text); };
  return [table = std::make_shared<Replacements>(encoded)](TextView text, const Emit& emit) {
    Text result;
    std::size_t start = 0;
    utf8proc_int32_t before = 0, state = 0;
    for_each_character(text.bytes, [&](std::int32_t point, std::size_t begin, std::size_t /*end*/) {
      if (begin > 0 && utf8proc_grapheme_break_stateful(before, point, &state))
        add_cluster(text.part(std::exchange(start, begin), begin), *table, result);
      before = point;
    });
    if (start < text.bytes.size()) add_cluster(text.part(start, text.bytes.size()), *table, result);
    emit(result.view(text.first));
  };
}

}  // namespace trainyard::tokens
