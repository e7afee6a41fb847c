#include "expressions.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

namespace trainyard::families {
namespace {

using formulas::Fault;
using formulas::Syntax;
using Form = Syntax::Form;

std::string shown(const Value& value) {
  return value.is_none() ? "None" : value.str().substr(0, 80);
}

double number_of(const Value& value, const Syntax& place) {
  if (!value.is_number()) throw Fault(place.at, "expected a number, got ", shown(value));
  return value.as_number();
}

Value whole(double number, const Syntax& place) {
  if (!(std::abs(number) < 0x1p53)) throw Fault(place.at, "the result is ", number);
  return static_cast<std::int64_t>(number);
}

Value compute(const Value& left, const Value& right, const Syntax& sign) {
  const std::string& word = sign.word;
  if (word == "==" || word == "!=") return are_alike(left, right) == (word == "==");
  const double a = number_of(left, sign), b = number_of(right, sign);
  if (word == "<") return a < b;
  if (word == "<=") return a <= b;
  if (word == ">") return a > b;
  if (word == ">=") return a >= b;
  if (word == "/") return a / b;
  if (word == "**") return std::pow(a, b);
  if (word == "@" || word == "^") throw Fault(sign.at, "a description has no operator ", word);
  const double result = word == "+"   ? a + b
                        : word == "-" ? a - b
                        : word == "*" ? a * b
                        : word == "%" ? a - b * std::floor(a / b)
                                      : std::floor(a / b);
  const bool is_whole = left.type() == Value::Type::integer && right.type() == left.type();
  return is_whole ? whole(result, sign) : result;
}

Value call(const Syntax& callee, const Value::List& given) {
  if (callee.word == "int" && given.size() == 1)
    return whole(std::trunc(number_of(given[0], callee)), callee);
  if (callee.word == "round" && given.size() == 1)
    return whole(std::round(number_of(given[0], callee)), callee);
  if (callee.word == "contains" && given.size() == 2)
    return std::ranges::count(given[0].items(), given[1]) > 0;
  if (callee.word == "matches" && given.size() == 2) {
    return std::ranges::any_of(
        given[0].items(), [&](const Value& item) { return matches_any(given[1], item.as_text()); });
  }
  throw Fault(callee.at,
              "the functions are int(x), round(x), contains(list, x) and matches(list, glob)");
}

Value evaluate(const Syntax& syntax, const Expression::Scope& scope) {
  const auto part = [&](std::size_t i) { return evaluate(syntax.parts.at(i), scope); };
  const auto parts_from = [&](std::size_t first) {
    Value::List values;
    for (std::size_t i = first; i < syntax.parts.size(); ++i) values.push_back(part(i));
    return values;
  };
  const std::string& word = syntax.word;
  switch (syntax.form) {
    case Form::number:
      return parse_json(word);
    case Form::text:
      return word;
    case Form::name:
      if (word == "True" || word == "False") return word == "True";
      return word == "None" ? Value() : scope(word);
    case Form::list:
      return Value::list(parts_from(0));
    case Form::unary:
      if (word == "~") return !is_true(part(0));
      return compute(0, part(0), syntax);
    case Form::binary:
      if (word == "&") return is_true(part(0)) && is_true(part(1));
      if (word == "|") return is_true(part(0)) || is_true(part(1));
      return compute(part(0), part(1), syntax);
    case Form::choice:
      return part(is_true(part(1)) ? 0 : 2);
    case Form::attribute:
      return part(0)[word];
    case Form::call:
      return call(syntax.parts[0], parts_from(1));
    case Form::index:
      if (const Value::List both = parts_from(0); both.size() == 2 && both[0].is_list()) {
        const double number = number_of(both[1], syntax);
        if (number >= 0 && number < static_cast<double>(both[0].items().size()))
          return both[0].items()[static_cast<std::size_t>(number)];
        throw Fault(syntax.at, shown(both[0]), " has no element ", number);
      }
      break;
    case Form::slice:
      break;
  }
  throw Fault(syntax.at, "expected a list and one index");
}

void add_names_in(const Syntax& syntax, std::set<std::string>& names) {
  if (syntax.form == Form::name) names.insert(syntax.word);
  if (syntax.form == Form::attribute) names.insert(syntax.parts[0].word + "." + syntax.word);
  for (const Syntax& part : syntax.parts) add_names_in(part, names);
}

}  // namespace

Expression::Expression(const Value& written, std::string place)
    : written_(written), place_(std::move(place)) {
  try {
    if (written.is_text()) syntax_ = formulas::parse(written.as_text());
  } catch (const Fault& fault) {
    throw Error(place_, ": ", fault.shown_in(written.as_text()));
  }
}

Value Expression::operator()(const Scope& scope) const try {
  return written_.is_text() ? evaluate(syntax_, scope) : written_;
} catch (const Fault& fault) {
  throw Error(place_, ": ", fault.shown_in(written_.as_text()));
}

std::vector<std::string> Expression::path() const {
  std::vector<std::string> words;
  const Syntax* at = &syntax_;
  for (; at->form == Form::attribute; at = at->parts.data()) words.insert(words.begin(), at->word);
  if (at->form != Form::name || at->word == "None" || at->word == "True" || at->word == "False")
    return {};
  words.insert(words.begin(), at->word);
  return words;
}

void Expression::add_names(std::set<std::string>& names) const { add_names_in(syntax_, names); }

bool matches_any(const Value& globs, const std::string& name) {
  if (globs.is_text()) return fnmatch(globs.as_text().c_str(), name.c_str(), 0) == 0;
  const auto matches = [&](const Value& each) { return matches_any(each, name); };
  return globs.is_table()
             ? std::ranges::any_of(globs.entries(), matches, &Value::Table::value_type::second)
             : std::ranges::any_of(globs.items(), matches);
}

bool is_true(const Value& value) {
  if (value.is_number()) return value.as_number() != 0;
  return !value.is_none() && value != false && value != "" && value != Value::list();
}

bool are_alike(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number())
    return std::abs(a.as_number() - b.as_number()) <= 1e-12 * std::abs(a.as_number());
  if (a.is_list() && b.is_list()) return std::ranges::equal(a.items(), b.items(), are_alike);
  if (!a.is_table() || !b.is_table()) return a == b;
  const auto fits = [&](const auto& entry) { return are_alike(a[entry.first], b[entry.first]); };
  return std::ranges::all_of(a.entries(), fits) && std::ranges::all_of(b.entries(), fits);
}

}  // namespace trainyard::families
