#include "syntax.hpp"

#include <algorithm>
#include <charconv>

#include "lexer.hpp"

namespace trainyard::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxDepth = 300;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokens_of(source)) {}

  // Statements up to a tag that starts with one of these names, which is left to be read.
  Node block(Words endings) {
    const Nesting nesting(*this);
    Node all = make(Kind::block);
    while (next().kind != Token::Kind::end) {
      if (next().kind == Token::Kind::text) {
        all.parts.push_back(constant(String(take().text)));
      } else if (accept("{{")) {
        all.parts.push_back(tuple());
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(endings, [&](auto word) { return sees(word); })) return all;
        all.parts.push_back(statement());
        expect("%}");
      }
    }
    if (endings.size() > 0) fail(c10::str("{% ", *std::rbegin(endings), " %}"));
    return all;
  }

 private:
  // Bounds the depth of the tree, and with it that of every recursion over it.
  class Nesting {
   public:
    explicit Nesting(Parser& parser) : parser_(parser), before_(parser.depth_) { deepen(); }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { parser_.depth_ = before_; }
    void deepen() const {
      if (++parser_.depth_ > kMaxDepth)
        throw Error("line ", parser_.next().line, ": it is nested too deeply");
    }

   private:
    Parser& parser_;
    int before_;
  };

  const Token& next(std::size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return ++at_, tokens_[std::min(at_, tokens_.size()) - 1]; }
  bool sees(std::string_view word, std::size_t ahead = 0) const {
    const Token& token = next(ahead);
    return token.text == word &&
           (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol);
  }
  bool accept(std::string_view word) { return sees(word) && (++at_, true); }
  void expect(std::string_view word) {
    if (!accept(word)) fail(c10::str("'", word, "'"));
  }
  std::string name() {
    if (next().kind != Token::Kind::name) fail("a name");
    return take().text;
  }
  [[noreturn]] void fail(const std::string& wanted) const {
    throw Error("line ", next().line, ": expected ", wanted, ", got ",
                next().kind == Token::Kind::end ? "the end" : "'" + next().text + "'");
  }
  [[noreturn]] void refuse(const std::string& what) const {
    throw Unsupported("line ", next().line, ": ", what, " is not supported");
  }

  template <class... Parts>
  Node make(Kind kind, std::string name = "", Parts... parts) const {
    Node node{kind, next().line, {}, std::move(name)};
    (node.parts.push_back(std::move(parts)), ...);
    return node;
  }
  Node constant(Object value) const {
    return {Kind::constant, next().line, {}, "", std::move(value)};
  }

  Node body(std::string_view ending) {
    expect("%}");
    Node all = block({ending});
    expect(ending);
    return all;
  }

  Node statement() {
    const std::string tag = name();
    if (tag == "if") return branches();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "break" || tag == "continue") return make(Kind::jump, tag);
    if (tag == "generation")
      return make(Kind::generation, "", make(Kind::scope, "", body("endgeneration")));
    if (tag == "filter") return filtered_body("endfilter", true);
    if (tag.starts_with("end") || tag == "else" || tag == "elif")
      throw Error("line ", next().line, ": {% ", tag, " %} belongs to no open block");
    if (tag != "macro") refuse("the tag {% " + tag + " %}");
    Node macro = make(Kind::macro, name(), Node());
    expect("(");
    until(")", [&] {
      const std::string parameter = name();
      macro.parts.push_back(make(Kind::keyword, parameter, accept("=") ? expression() : Node()));
    });
    macro.parts[0] = body("endmacro");
    return macro;
  }

  Node branches() {
    const Nesting nesting(*this);
    Node node = make(Kind::choice, "", tuple());
    expect("%}");
    node.parts.push_back(block({"elif", "else", "endif"}));
    const std::string tag = name();
    node.parts.push_back(tag == "elif" ? branches() : tag == "else" ? body("endif") : Node());
    return node;
  }

  Node loop() {
    Node node = make(Kind::loop, "", tuple(&Parser::primary));
    expect("in");
    node.parts.push_back(tuple(&Parser::either));
    node.parts.push_back(accept("if") ? expression() : Node());
    if (sees("recursive")) refuse("a recursive loop");
    expect("%}");
    node.parts.push_back(block({"else", "endfor"}));
    node.parts.push_back(name() == "else" ? make(Kind::scope, "", body("endfor")) : Node());
    return node;
  }

  Node assignment() {
    Node node = make(Kind::assignment, "", tuple(&Parser::postfix));
    node.parts.push_back(accept("=") ? tuple() : filtered_body("endset", accept("|")));
    return node;
  }

  Node filtered_body(std::string_view ending, bool has_filter) {
    const Nesting nesting(*this);
    Node node = make(Kind::captured);
    for (; has_filter; has_filter = accept("|"), nesting.deepen()) node = filter(std::move(node));
    Node* inner = &node;
    while (inner->kind != Kind::captured) inner = inner->parts.data();
    inner->parts.push_back(make(Kind::scope, "", body(ending)));
    return node;
  }

  // Elements with commas between them, and perhaps one after the last.
  void until(std::string_view closing, const std::function<void()>& element) {
    while (!accept(closing)) {
      element();
      if (!sees(closing)) expect(",");
    }
  }

  Node tuple(Node (Parser::*element)() = &Parser::expression) {
    Node first = (this->*element)();
    if (!sees(",")) return first;
    Node all = make(Kind::list, "", std::move(first));
    all.value = Object(Objects(), Type::tuple);
    while (accept(",") && !sees(")") && !sees("%}") && !sees("}}"))
      all.parts.push_back((this->*element)());
    return all;
  }

  Node expression() {
    const Nesting nesting(*this);
    Node node = either();
    for (; accept("if"); nesting.deepen()) {
      node = make(Kind::choice, "", either(), std::move(node));
      node.parts.push_back(accept("else") ? expression() : Node());
    }
    return node;
  }

  Node chain(Words operators, Node (Parser::*operand)()) {
    const Nesting nesting(*this);
    Node node = (this->*operand)();
    for (; std::ranges::any_of(operators, [&](auto word) { return sees(word); });
         nesting.deepen()) {
      node = make(Kind::binary, take().text, std::move(node));
      node.parts.push_back((this->*operand)());
    }
    return node;
  }
  Node either() { return chain({"or"}, &Parser::both); }
  Node both() { return chain({"and"}, &Parser::negation); }
  Node sum() { return chain({"+", "-"}, &Parser::joined); }
  Node joined() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain({"**"}, &Parser::filtered); }

  Node negation() {
    const Nesting nesting(*this);
    return accept("not") ? make(Kind::negation, "", negation()) : comparison();
  }

  // As in Python, a < b < c means a < b and b < c.
  Node comparison() {
    const auto compares = [&] {
      return std::ranges::any_of(Words{"==", "!=", "<", "<=", ">", ">=", "in"},
                                 [&](auto word) { return sees(word); }) ||
             (sees("not") && sees("in", 1));
    };
    const auto compared = [&](Node left) {
      const std::string name = accept("not") ? "not " + take().text : take().text;
      return make(Kind::binary, name, std::move(left), sum());
    };
    Node node = sum();
    if (!compares()) return node;
    const std::size_t first = at_;
    node = compared(std::move(node));
    if (!compares()) return node;
    if (constexpr std::size_t kShort = 16; at_ - first > kShort)
      refuse("a long chain of comparisons");
    Node second = compared(node.parts[1]);
    return make(Kind::binary, "and", std::move(node), std::move(second));
  }

  Node filtered() {
    const Nesting nesting(*this);
    Node node = signed_value();
    for (;; nesting.deepen()) {
      if (accept("|")) {
        node = filter(std::move(node));
      } else if (accept("is")) {
        node = test(std::move(node));
      } else {
        return node;
      }
    }
  }

  Node signed_value() {
    if (!sees("-") && !sees("+")) return postfix();
    const Nesting nesting(*this);
    Node sign = constant(std::int64_t{take().text == "-" ? -1 : 1});
    return make(Kind::binary, "*", std::move(sign), signed_value());
  }

  Node filter(Node input) { return with_arguments(make(Kind::filter, name(), std::move(input))); }

  Node test(Node input) {
    if (const Nesting nesting(*this); accept("not"))
      return make(Kind::negation, "", test(std::move(input)));
    Node node = make(Kind::test, name(), std::move(input));
    const bool takes_one = next().kind == Token::Kind::symbol
                               ? sees("[") || sees("{")
                               : !sees("else") && !sees("or") && !sees("and") && !sees("if");
    if (!takes_one) return with_arguments(std::move(node));
    node.parts.push_back(postfix());
    return node;
  }

  Node with_arguments(Node node) {
    if (!accept("(")) return node;
    until(")", [&] {
      if (sees("*")) refuse("unpacking arguments with *");
      if (accept("**")) return node.parts.push_back(make(Kind::keyword, "", expression()));
      if (!sees("=", 1)) return node.parts.push_back(expression());
      const std::string keyword = name();
      expect("=");
      node.parts.push_back(make(Kind::keyword, keyword, expression()));
    });
    return node;
  }

  Node postfix() {
    const Nesting nesting(*this);
    Node node = primary();
    for (;; nesting.deepen()) {
      if (sees("(")) {
        node = with_arguments(make(Kind::call, "", std::move(node)));
      } else if (accept("[")) {
        node = subscript(std::move(node));
      } else if (!accept(".")) {
        return node;
      } else if (next().kind == Token::Kind::number) {
        node = make(Kind::item, "", std::move(node), primary());
      } else {
        node = make(Kind::attribute, "", std::move(node));
        node.value = String(name());
      }
    }
  }

  Node subscript(Node owner) {
    Node node = make(Kind::item, "", std::move(owner));
    do {
      node.parts.push_back(sees(":") || sees("]") ? Node() : expression());
    } while (node.parts.size() < 4 && accept(":"));
    expect("]");
    if (node.parts.size() == 2) return node;
    node.kind = Kind::slice;
    node.parts.resize(4);
    return node;
  }

  Node primary() {
    if (next().kind == Token::Kind::number) return number();
    if (next().kind == Token::Kind::string) {
      String text;
      while (next().kind == Token::Kind::string) text.add(take().text, kOwn);
      return constant(std::move(text));
    }
    if (accept("true") || accept("True")) return constant(true);
    if (accept("false") || accept("False")) return constant(false);
    if (accept("none") || accept("None")) return constant(Object::none());
    if (next().kind == Token::Kind::name) return make(Kind::variable, take().text);
    if (accept("(")) {
      Node inner = sees(")") ? constant(Object(Objects(), Type::tuple)) : tuple();
      expect(")");
      return inner;
    }
    const bool is_dict = accept("{");
    if (!is_dict && !accept("[")) fail("a value");
    Node all = make(is_dict ? Kind::dict : Kind::list);
    all.value = Objects();
    until(is_dict ? "}" : "]", [&] {
      all.parts.push_back(expression());
      if (is_dict) expect(":"), all.parts.push_back(expression());
    });
    return all;
  }

  Node number() {
    const std::string& text = take().text;
    if (text.find_first_of(".e") != std::string::npos)
      return constant(std::strtod(text.c_str(), nullptr));
    std::int64_t whole = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), whole).ec != std::errc())
      refuse("an integer beyond 64 bits");
    return constant(whole);
  }

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).block({}); }

}  // namespace trainyard::jinja
