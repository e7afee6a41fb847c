// SentencePiece's Unigram: of all ways to cut a word into tokens, the one with the best score.
#include <algorithm>

#include "vocabulary.hpp"

namespace trainyard::tokens {
namespace {

class Unigram final : public Vocabulary {
 public:
  explicit Unigram(Json model) : unknown_(entry<std::int64_t>(model, "unk_id", -1)) {
    for (const Json pair : model["vocab"].get_array()) {
      const std::string_view token = pair.at(0).get_string();
      add(token, scores_.size());
      scores_.push_back(pair.at(1).get_double());
      longest_ = std::max(longest_, token.size());
    }
    if (scores_.empty() || unknown_ >= std::ssize(scores_))
      throw Error("its unk_id is not in its vocabulary");
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    is_reserved_.resize(scores_.size());
    find_bytes(model);
  }

  void reserve(std::int32_t id) override {
    if (id < std::ssize(is_reserved_)) is_reserved_[id] = true;
  }

  void encode(TextView word, Encoding& out) const override {
    const std::vector<Path> best = best_paths(word.bytes);
    std::vector<std::size_t> ends;
    for (std::size_t end = word.bytes.size(); end > 0; end = best[end].start) {
      // Unknown characters in a row make one token.
      if (ends.empty() || best[end].id >= 0 || best[ends.back()].id >= 0) ends.push_back(end);
    }
    std::size_t begin = 0;
    for (auto end = ends.rbegin(); end != ends.rend(); begin = *end++) {
      const TextView piece = word.part(begin, *end);
      if (best[*end].id >= 0) {
        out.add(best[*end].id, piece.marks);
      } else if (const std::vector<std::int32_t> bytes = as_bytes(piece.bytes); !bytes.empty()) {
        for (const std::int32_t byte : bytes) out.add(byte, piece.marks);
      } else if (unknown_ >= 0) {
        out.add(unknown_, piece.marks);
      } else {
        throw Error("the tokenizer cannot spell '", piece.bytes, "', and has no unknown token");
      }
    }
  }

 private:
  static constexpr double kUnknownPenalty = 10;

  // The best way to reach a byte, by its last token.
  struct Path {
    std::optional<double> score;
    std::size_t start = 0;
    std::int32_t id = -1;  // Negative for an unknown character.
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (std::size_t start = 0; start < word.size(); start += character_size(word[start])) {
      const auto offer = [&](std::size_t end, std::int32_t id) {
        const double score =
            best[start].score.value_or(0) + (id < 0 ? unknown_score_ : scores_[id]);
        if (best[end].score < score) best[end] = {score, start, id};
      };
      const std::size_t next = start + character_size(word[start]);
      for (std::size_t end = next; end == next || end <= std::min(word.size(), start + longest_);
           ++end) {
        if (end < word.size() && !starts_character(word[end])) continue;
        if (const auto id = id_of(word.substr(start, end - start)); id && !is_reserved_[*id]) {
          offer(end, *id);
        } else if (end == next) {
          offer(end, -1);
        }
      }
    }
    return best;
  }

  std::int64_t unknown_;
  std::vector<double> scores_;
  std::vector<bool> is_reserved_;
  double unknown_score_ = 0;
  std::size_t longest_ = 0;
};

}  // namespace

std::unique_ptr<Vocabulary> read_unigram(Json model) { return std::make_unique<Unigram>(model); }

}  // namespace trainyard::tokens
