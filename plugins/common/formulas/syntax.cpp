#include "syntax.hpp"

#include <algorithm>
#include <array>

namespace trainyard::formulas {
namespace {

using Form = Syntax::Form;

// The binary operators below the unary ones, from the loosest to the tightest.
const std::vector<std::vector<std::string_view>> kLevels{
    {"==", "!=", "<=", ">=", "<", ">"}, {"|"}, {"^"}, {"&"}, {"+", "-"},
    {"*", "//", "/", "%", "@"}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { skip_space(); }

  Syntax whole() {
    Syntax result = expression();
    if (at_ < text_.size()) fail("an operator or the end of the formula");
    return result;
  }

 private:
  char peek(std::size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }

  void skip_space() {
    while (peek() == '#' || peek() == ' ' || peek() == '\t' || peek() == '\n' || peek() == '\r')
      at_ = peek() == '#' ? std::min(text_.find('\n', at_), text_.size()) : at_ + 1;
  }

  std::string_view next_word() const {
    std::size_t length = 0;
    while (is_letter(peek(length)) || (length > 0 && is_digit(peek(length)))) ++length;
    return text_.substr(at_, length);
  }

  bool take(std::string_view token) {
    if (is_letter(token[0]) ? next_word() != token : !text_.substr(at_).starts_with(token))
      return false;
    at_ += token.size();
    skip_space();
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail(c10::str("'", token, "'"));
  }

  [[noreturn]] void fail(const std::string& expected) const {
    const std::string_view word = next_word();
    if (word == "and" || word == "or" || word == "not")
      throw Fault(at_, "tensors have no '", word,
                  "'; write &, | or ~, with brackets around comparisons");
    if (word == "for" || word == "lambda")
      throw Fault(at_, "a formula has no '", word, "'; operators work on whole tensors");
    if (peek() == '=')
      throw Fault(at_, "a formula cannot assign; write == to compare, or name a part under `let`");
    if (static_cast<unsigned char>(peek()) > 127)
      throw Fault(at_, "this character is not ASCII; type the plain sign that it looks like");
    throw Fault(at_, "expected ", expected, at_ < text_.size() ? "" : ", but the formula ends");
  }

  template <class Rule>
  Syntax nested(const Rule& rule) {
    if (++depth_ > kMostNesting)
      throw Fault(at_, "it is nested more than ", kMostNesting, " deep; name a part under `let`");
    Syntax result = std::invoke(rule, this);
    --depth_;
    return result;
  }

  // A list in braces would copy the trees.
  template <class... Parts>
  static Syntax joined(Form form, std::size_t at, std::string_view word, Parts&&... parts) {
    Syntax result{form, at, std::string(word)};
    (result.parts.push_back(std::forward<Parts>(parts)), ...);
    return result;
  }

  Syntax expression() { return nested(&Parser::choice); }

  Syntax choice() {
    Syntax first = binary(0);
    const std::size_t at = at_;
    if (!take("if")) return first;
    Syntax condition = binary(0);
    expect("else");
    return joined(Form::choice, at, "", std::move(first), std::move(condition), expression());
  }

  Syntax binary(std::size_t level) {
    if (level == kLevels.size()) return unary();
    Syntax left = binary(level + 1);
    for (int count = 0;; ++count) {
      const std::size_t at = at_;
      const auto sign =
          std::ranges::find_if(kLevels[level], [&](std::string_view each) { return take(each); });
      if (sign == kLevels[level].end()) return left;
      if (level == 0 && count > 0)
        throw Fault(at, "comparisons cannot be chained; write (a < b) & (b < c)");
      left = joined(Form::binary, at, *sign, std::move(left), binary(level + 1));
    }
  }

  Syntax unary() {
    const std::size_t at = at_;
    for (const char* sign : {"-", "+", "~"}) {
      if (take(sign)) return joined(Form::unary, at, sign, nested(&Parser::unary));
    }
    Syntax base = postfix();
    const std::size_t sign = at_;
    if (!take("**")) return base;
    return joined(Form::binary, sign, "**", std::move(base), nested(&Parser::unary));
  }

  Syntax postfix() {
    for (Syntax result = atom();;) {
      const std::size_t at = at_;
      if (take(".")) {
        const Syntax word = name();
        result = joined(Form::attribute, word.at, word.word, std::move(result));
      } else if (take("(")) {
        const std::size_t callee = result.at;
        result = joined(Form::call, callee, "", std::move(result));
        add_items(result, ")", &Parser::argument);
      } else if (take("[")) {
        result = joined(Form::index, at, "", std::move(result));
        add_items(result, "]", &Parser::subscript);
      } else {
        return result;
      }
    }
  }

  // Returns whether there was a comma.
  bool add_items(Syntax& to, std::string_view closing, Syntax (Parser::*item)()) {
    for (bool has_comma = false;; has_comma = true) {
      if (take(closing)) return has_comma;
      to.parts.push_back((this->*item)());
      if (take(closing)) return has_comma;
      if (!take(",")) fail(c10::str("',' or '", closing, "'"));
    }
  }

  Syntax argument() {
    const std::size_t start = at_;
    const std::string word(next_word());
    const bool is_named = !word.empty() && take(word) && peek(1) != '=' && take("=");
    if (!is_named) at_ = start;
    Syntax value = expression();
    value.keyword = is_named ? word : "";
    value.keyword_at = start;
    return value;
  }

  Syntax subscript() {
    const std::size_t at = at_;
    if (take("...")) return {Form::name, at, "..."};
    const auto bound = [&] {
      return peek() == ':' || peek() == ',' || peek() == ']' ? Syntax{Form::name, at_, "None"}
                                                             : expression();
    };
    Syntax start = peek() == ':' ? bound() : expression();
    if (!take(":")) return start;
    Syntax stop = bound();
    Syntax step = take(":") ? bound() : Syntax{Form::name, at_, "None"};
    return joined(Form::slice, at, "", std::move(start), std::move(stop), std::move(step));
  }

  Syntax name() {
    Syntax result{Form::name, at_, std::string(next_word())};
    constexpr std::array kReserved{"", "and", "else", "for", "if", "lambda", "not", "or"};
    if (std::ranges::count(kReserved, result.word) > 0) fail("a name, a number or a bracket");
    take(result.word);
    return result;
  }

  Syntax number() {
    Syntax result{Form::number, at_};
    for (char before = 0; is_digit(peek()) || is_letter(peek()) || peek() == '.' ||
                          ((peek() == '-' || peek() == '+') && (before == 'e' || before == 'E'));) {
      before = text_[at_++];
      if (before != '_') result.word += before;
    }
    skip_space();
    return result;
  }

  Syntax atom() {
    const std::size_t at = at_;
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) return number();
    if (peek() == '\'' || peek() == '"') {
      const std::size_t end = text_.find(peek(), at + 1);
      if (end == std::string::npos) throw Fault(at, "this quote is never closed");
      at_ = end + 1;
      skip_space();
      return {Form::text, at, std::string(text_.substr(at + 1, end - at - 1))};
    }
    const bool is_round = take("(");
    if (!is_round && !take("[")) return name();
    Syntax list{Form::list, at};
    const bool has_comma = add_items(list, is_round ? ")" : "]", &Parser::expression);
    return is_round && !has_comma && list.parts.size() == 1 ? std::move(list.parts[0])
                                                            : std::move(list);
  }

  std::string_view text_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

std::string Fault::shown_in(const std::string& formula) const {
  constexpr std::size_t kReach = 60;
  std::size_t begin = at_ == 0 ? 0 : formula.rfind('\n', at_ - 1) + 1;
  begin = std::max(begin, at_ - std::min(at_, kReach));
  std::string line = formula.substr(begin, std::min(formula.find('\n', at_), at_ + kReach) - begin);
  std::ranges::replace(line, '\t', ' ');
  return c10::str("at character ", at_ + 1, ", ", what(), "\n        ", line, "\n        ",
                  std::string(at_ - begin, ' '), "^");
}

Syntax parse(const std::string& formula) {
  if (formula.size() > kMostCharacters) {
    throw Fault(kMostCharacters, "the formula is longer than ", kMostCharacters,
                " characters; name parts of it under `let`");
  }
  return Parser(formula).whole();
}

}  // namespace trainyard::formulas
