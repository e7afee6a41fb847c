#include "spellings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "../texts/files.hpp"

namespace trainyard::tables {
namespace {

using Marks = std::initializer_list<std::string_view>;

// Each has two spellings.
const Marks kCurrencies{"$", "USD", "€", "EUR", "£", "GBP", "¥", "JPY", "₹", "INR", "CHF", "Fr."};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool take_front(std::string_view& text, Marks marks) {
  const auto* found =
      std::ranges::find_if(marks, [&](auto mark) { return text.starts_with(mark); });
  if (found != marks.end()) text.remove_prefix(found->size());
  return found != marks.end();
}

bool take_back(std::string_view& text, Marks marks) {
  const auto* found = std::ranges::find_if(marks, [&](auto mark) { return text.ends_with(mark); });
  if (found != marks.end()) text.remove_suffix(found->size());
  return found != marks.end();
}

// Takes what may stand around the digits, and returns the divisor that it means.
double take_signs(std::string_view& text) {
  if (is_digit(text.front()) && is_digit(text.back())) return 1;
  const Marks minus{"-", "\u2212", "\u2013"};
  const Marks spaces{" ", "\u00a0", "\u202f"};
  if (take_front(text, kCurrencies)) take_front(text, spaces);
  bool is_negative = text.starts_with('(') && text.ends_with(')');
  if (is_negative) text = text.substr(1, text.size() - 2);
  is_negative = is_negative || take_front(text, minus) || take_back(text, minus);
  if (!is_negative) take_front(text, {"+"});
  if (take_front(text, kCurrencies)) take_front(text, spaces);
  const bool is_percent = take_back(text, {"%"});
  if (is_percent || take_back(text, kCurrencies)) take_back(text, spaces);
  return (is_negative ? -1.0 : 1.0) * (is_percent ? 100 : 1);
}

// Moves the digits before the decimal mark to `digits`. Their groups have three, or in India two
// before the last. False if they do not.
bool take_whole_part(std::string_view& text, char decimal, std::string& digits) {
  const auto take_digits = [&] {
    const std::size_t before = digits.size();
    for (; !text.empty() && is_digit(text[0]); text.remove_prefix(1)) digits += text[0];
    return digits.size() - before;
  };
  std::size_t group = take_digits();
  bool is_grouped = false;
  while (take_front(
      text, {decimal == '.' ? "," : ".", " ", "\u00a0", "\u202f", "\u2009", "'", "\u2019"})) {
    if (group > 3 || group < (is_grouped ? 2 : 1) || digits[0] == '0') return false;
    is_grouped = true;
    group = take_digits();
  }
  return !is_grouped || group == 3;
}

}  // namespace

std::optional<double> parse_plain_number(std::string_view cell) {
  double number = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), number);
  if (error != std::errc() || end != cell.end() || !std::isfinite(number)) return std::nullopt;
  return number;
}

std::optional<double> parse_number(std::string_view cell, char decimal) {
  constexpr std::size_t kLongest = 80;
  if (cell.size() > kLongest || std::ranges::none_of(cell, is_digit)) return std::nullopt;
  const double divisor = take_signs(cell);
  std::string digits;
  if (cell.empty() || !take_whole_part(cell, decimal, digits)) return std::nullopt;
  if (cell.starts_with(decimal)) {
    digits += '.';
    cell.remove_prefix(1);
  } else if (digits.empty()) {
    return std::nullopt;
  }
  const std::optional<double> number = parse_plain_number(digits.append(cell));
  return number ? std::optional(*number / divisor) : std::nullopt;
}

int currency_of(std::string_view cell) {
  if (cell.empty() || (is_digit(cell.front()) && is_digit(cell.back()))) return 0;
  const auto* found = std::ranges::find_if(kCurrencies, [&](std::string_view sign) {
    return cell.find(sign) != std::string_view::npos;
  });
  return found == kCurrencies.end() ? 0 : 1 + static_cast<int>(found - kCurrencies.begin()) / 2;
}

std::string spelling_of(double number) {
  if (number == std::floor(number) && std::abs(number) < 1e18)
    return std::to_string(std::llround(number));
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

std::optional<bool> parse_boolean(std::string_view cell) {
  static const std::set<std::string> yes{"true", "yes",  "t",         "y",
                                         "wahr", "vrai", "verdadero", "ja"};
  static const std::set<std::string> no{"false", "no", "f", "n", "falsch", "faux", "falso", "nein"};
  const std::string word = texts::lowered(cell.substr(0, 10));
  return yes.contains(word)  ? std::optional(true)
         : no.contains(word) ? std::optional(false)
                             : std::nullopt;
}

bool spells_missing(std::string_view cell, bool among_words) {
  static const std::set<std::string> always{
      "",     "n/a",    "#n/a",    "#na",   "nan",   "-nan",   "null",    "<na>",   "?",  "\\n",
      "n.a.", "#null!", "#div/0!", "#num!", "#ref!", "#name?", "#value!", "(null)", "#nv"};
  static const std::set<std::string> among_values{"na",      "nat",       "none", "nil", "missing",
                                                  "unknown", "undefined", "-",    "--",  "---",
                                                  "\u2013",  "\u2014",    ".",    ".."};
  if (cell.size() > 9) return false;
  const std::string word = texts::lowered(cell);
  return cell == "NA" || always.contains(word) || (!among_words && among_values.contains(word));
}

}  // namespace trainyard::tables
