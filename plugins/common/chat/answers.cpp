#include "answers.hpp"

namespace trainyard::chat {
namespace {
constexpr std::size_t kNone = std::string::npos;
}

AnswerFinder::AnswerFinder(const jinja::String& whole, const Marked& marked,
                           const tokens::Tokenizer& tokenizer, const Names& stops,
                           const std::string& turn_end)
    : whole_(whole),
      marked_(marked),
      tokenizer_(tokenizer),
      stops_(stops),
      turn_end_(turn_end),
      own_(whole.bytes),
      firsts_(marked.leaves.size(), kNone) {
  for (std::size_t at = own_.size(); at-- > 0;) {
    const Leaf* leaf = marked.leaf_of(whole.marks[at]);
    if (leaf == nullptr) continue;
    own_[at] = 0;
    firsts_[leaf - marked.leaves.data()] = at;
  }
}

std::ptrdiff_t AnswerFinder::message_at(const jinja::String& text, std::size_t at) const {
  const Leaf* leaf = marked_.leaf_of(text.marks[at]);
  return leaf != nullptr ? leaf->message : -1;
}

// A tool's name may appear again beside its result, so only first appearances count.
Range AnswerFinder::find(std::ptrdiff_t message, const std::optional<jinja::String>& prompt) const {
  std::size_t first = kNone, last = 0, next = own_.size();
  for (std::size_t i = 0; i < firsts_.size(); ++i) {
    if (firsts_[i] == kNone) continue;
    if (marked_.leaves[i].message > message) next = std::min(next, firsts_[i]);
    if (marked_.leaves[i].message != message) continue;
    first = std::min(first, firsts_[i]);
    last = std::max(last, firsts_[i]);
  }
  if (!prompt && first == kNone) return {};
  const std::size_t begin = prompt ? begin_after(*prompt, first != kNone ? first : next) : first;
  return {begin, end_after(std::max(begin, last), message)};
}

std::size_t AnswerFinder::begin_after(const jinja::String& prompt, std::size_t limit) const {
  std::size_t theirs = prompt.bytes.size(), ours = limit;
  if (theirs <= limit && whole_.bytes.starts_with(prompt.bytes)) return theirs;
  while (theirs > 0 && message_at(prompt, theirs - 1) < 0) --theirs;
  const Leaf* anchor = theirs > 0 ? marked_.leaf_of(prompt.marks[theirs - 1]) : nullptr;
  while (ours > 0 && (anchor == nullptr || marked_.leaf_of(whole_.marks[ours - 1]) != anchor))
    --ours;
  if (anchor != nullptr && ours == 0) return limit;
  while (ours < limit && theirs < prompt.bytes.size() && whole_.bytes[ours] == prompt.bytes[theirs])
    ++ours, ++theirs;
  // Two different tags, such as <think> and <tool_call>, begin alike.
  const std::size_t tag =
      ours > 0 ? own_.find_last_of(std::string_view("<> \n\0", 5), ours - 1) : kNone;
  return theirs < prompt.bytes.size() && tag != kNone && own_[tag] == '<' ? tag : ours;
}

std::size_t AnswerFinder::end_after(std::size_t from, std::ptrdiff_t message) const {
  std::size_t limit = from, text_end = from;
  for (; limit < own_.size() && message_at(whole_, limit) <= message; ++limit) {
    if (marked_.leaf_of(whole_.marks[limit]) == marked_.leaf_of(whole_.marks[from]) &&
        own_[limit] == 0)
      text_end = limit + 1;
  }
  const std::string_view gap = std::string_view(own_).substr(0, limit);
  std::size_t end = kNone;
  for (const std::string& stop : stops_) {
    if (const std::size_t at = gap.find(stop, from); at != kNone)
      end = std::min(end, at + stop.size());
  }
  if (end != kNone) return end;
  const std::size_t at = gap.find(turn_end_, text_end);
  if (at != kNone && !turn_end_.empty()) return at + turn_end_.size();
  const auto special = tokenizer_.find_special(gap.substr(text_end));
  return text_end + (special ? special->second : 0);
}

}  // namespace trainyard::chat
