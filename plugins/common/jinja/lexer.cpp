#include "lexer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "strings.hpp"

namespace trainyard::jinja {
namespace {

using Kind = Token::Kind;
constexpr std::size_t kNone = std::string::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c == '_' || std::isalpha(static_cast<unsigned char>(c)) != 0; }

class Lexer {
 public:
  // Every line end becomes \n, and one at the very end is dropped.
  explicit Lexer(std::string_view source) {
    for (std::size_t i = 0; i < source.size(); ++i) {
      if (!source.substr(i).starts_with("\r\n")) source_ += source[i] == '\r' ? '\n' : source[i];
    }
    if (source_.ends_with('\n')) source_.pop_back();
  }

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      std::size_t open = source_.find('{', at_);
      while (open != kNone && std::string_view("{%#").find(source_[open + 1]) == kNone)
        open = source_.find('{', open + 1);
      add_text(std::min(open, source_.size()));
      if (open == kNone) break;
      const char kind = source_[open + 1];
      at_ += source_[open + 2] == '-' || source_[open + 2] == '+' ? 3 : 2;
      kind == '#' ? skip_comment() : read_tag(kind == '%');
    }
    add(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return std::string_view(source_).substr(at_); }

  int line() {
    line_ += static_cast<int>(std::ranges::count(source_.substr(counted_, at_ - counted_), '\n'));
    counted_ = at_;
    return line_;
  }
  void add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line()});
  }
  [[noreturn]] void fail(const std::string& why) { throw Error("line ", line(), ": ", why); }

  // The text up to a tag, less the white space that the tag takes away.
  void add_text(std::size_t end) {
    std::string_view text = rest().substr(0, end - at_);
    const std::string_view tag = rest().substr(end - at_, 3);
    const std::size_t kept = unstripped({text}, Object(), false, true).second;
    if (tag.ends_with('-')) {
      text = text.substr(0, kept);
    } else if (!tag.empty() && !tag.starts_with("{{") && !tag.ends_with('+')) {
      const std::size_t start = text.rfind('\n') + 1;
      if (kept <= start && (start > 0 || at_ == 0 || source_[at_ - 1] == '\n'))
        text = text.substr(0, start);
    }
    if (!text.empty()) add(Kind::text, text);
    at_ = end;
  }

  void skip_space() { at_ = std::min(source_.find_first_not_of(" \t\n\v\f", at_), source_.size()); }

  // `sign` is the character before the closing delimiter.
  void after_tag(char sign, bool trims) {
    if (sign == '-') return skip_space();
    if (trims && sign != '+' && source_[at_] == '\n') ++at_;
  }

  void skip_comment() {
    const std::size_t end = source_.find("#}", at_);
    if (end == kNone) fail("a comment is never closed");
    const char sign = end > at_ ? source_[end - 1] : ' ';
    at_ = end + 2;
    after_tag(sign, true);
  }

  void read_tag(bool is_statement) {
    const std::string_view closing = is_statement ? "%}" : "}}";
    add(Kind::symbol, is_statement ? "{%" : "{{");
    for (open_braces_ = 0; skip_space(), at_ < source_.size(); read_token()) {
      const char sign = source_[at_];
      const std::size_t signs = sign == '-' || (is_statement && sign == '+') ? 1 : 0;
      if (open_braces_ != 0 || !rest().substr(signs).starts_with(closing)) continue;
      add(Kind::symbol, closing);
      at_ += signs + 2;
      return after_tag(sign, is_statement);
    }
    fail(c10::str("a tag lacks its ", closing));
  }

  void read_token() {
    const std::size_t begin = at_;
    const char first = source_[at_];
    if (first == '"' || first == '\'') return read_string();
    Kind kind = Kind::symbol;
    if (is_letter(first)) {
      kind = Kind::name;
      while (is_letter(source_[at_]) || is_digit(source_[at_])) ++at_;
    } else if (is_digit(first)) {
      kind = Kind::number;
      skip_number();
    } else {
      constexpr std::array kPairs{"==", "!=", "<=", ">=", "//", "**"};
      if (std::string_view("+-*/%~[](){}<>=.:|,").find(first) == kNone && !rest().starts_with("!="))
        fail("a tag holds a character that is no part of Jinja");
      open_braces_ += first == '{' ? 1 : first == '}' ? -1 : 0;
      at_ += std::ranges::count(kPairs, rest().substr(0, 2)) > 0 ? 2 : 1;
    }
    add(kind, std::string_view(source_).substr(begin, at_ - begin));
  }

  void skip_number() {
    const bool is_index = source_[at_ - 1] == '.';  // As in items.0.name.
    const auto digits = [&](std::size_t after) {
      if (at_ + after >= source_.size() || !is_digit(source_[at_ + after])) return;
      for (at_ += after; is_digit(source_[at_]);) ++at_;
    };
    digits(0);
    if (is_index) return;
    if (source_[at_] == '.') digits(1);
    if (source_[at_] == 'e') digits(source_[at_ + 1] == '-' || source_[at_ + 1] == '+' ? 2 : 1);
  }

  void read_string() {
    const char quote = source_[at_++];
    std::string text;
    while (source_[at_] != quote) {
      if (at_ + 1 >= source_.size()) fail("a string is never closed");
      const char c = source_[at_++];
      text += c == '\\' ? unescape() : std::string{c};
    }
    ++at_;
    add(Kind::string, text);
  }

  std::string unescape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = source_[at_++];
    if (letter == '\n') return "";
    if (const std::size_t at = kLetters.find(letter); at != kNone) return {kMeanings[at]};
    const bool is_octal = letter >= '0' && letter <= '7';
    const std::size_t size = is_octal        ? 3
                             : letter == 'x' ? 2
                             : letter == 'u' ? 4
                             : letter == 'U' ? 8
                                             : 0;
    if (size == 0) return {'\\', letter};
    at_ -= is_octal ? 1 : 0;
    const std::string_view digits = rest().substr(0, size);
    std::int32_t point = -1;
    const auto read = static_cast<std::size_t>(
        std::from_chars(digits.begin(), digits.end(), point, is_octal ? 8 : 16).ptr -
        digits.begin());
    if ((!is_octal && read != size) || !utf8proc_codepoint_valid(point))
      fail("a string has an escape that is no character");
    at_ += read;
    return character(point);
  }

  std::string source_;
  std::size_t at_ = 0;
  std::size_t counted_ = 0;
  int line_ = 1;
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source) { return Lexer(source).run(); }

}  // namespace trainyard::jinja
