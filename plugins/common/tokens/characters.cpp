#include "characters.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace trainyard::tokens {
namespace {

using Range = std::pair<std::int32_t, std::int32_t>;

template <std::size_t size>
bool is_in(const std::array<Range, size>& ranges, std::int32_t point) {
  const auto found = std::ranges::lower_bound(ranges, point, {}, &Range::second);
  return found != ranges.end() && found->first <= point;
}

}  // namespace

Category category_of(std::int32_t point) {
  if (point < 128 && std::ispunct(point) != 0) return Category::punctuation;
  // LATER
  const utf8proc_category_t category = utf8proc_category(point);
  if (category >= UTF8PROC_CATEGORY_CC) return Category::control;
  if (category == UTF8PROC_CATEGORY_MN) return Category::nonspacing_mark;
  const bool is_punctuation = category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
  return is_punctuation ? Category::punctuation : Category::other;
}

bool is_white_space(std::int32_t point) {
  const utf8proc_category_t category = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_ideograph(std::int32_t point) {
  constexpr auto kBlocks = std::to_array<Range>({{0x3400, 0x4DBF},
                                                 {0x4E00, 0x9FFF},
                                                 {0xF900, 0xFAFF},
                                                 {0x20000, 0x2A6DF},
                                                 {0x2A700, 0x2B81F},
                                                 {0x2B920, 0x2CEAF},
                                                 {0x2F800, 0x2FA1F}});
  return is_in(kBlocks, point);
}

}  // namespace trainyard::tokens
