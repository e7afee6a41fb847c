#include "filters.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "operators.hpp"
#include "spelling.hpp"
#include "strings.hpp"

namespace trainyard::jinja {
namespace {

using Self = const Object&;
using Given = const Arguments&;

Object call_method(const char* name, Self self, Given given = {}) {
  return string_method(name)(spell(self), given);
}

// `path` is a name, names with dots between them, or absent.
Object pick(Object item, const Object& path) {
  if (path.is_whole()) return item_of(item, path);
  if (!path.is_true()) return item;
  const Object names = call_method("split", path, {{"."}});
  for (const Object& name : names.items()) item = item_of(item, name);
  return item;
}

Object sort_key(const Object& item, const Object& path, const Object& keeps_case) {
  const Object key = pick(item, path);
  return key.is(Type::string) && !keeps_case.is_true() ? call_method("lower", key) : key;
}

Objects sorted(const Objects& items, const Object& path, const Object& keeps_case,
               const Object& reverses) {
  std::multimap<Object, Object> by_key;
  Objects all = items;
  if (reverses.is_true()) std::ranges::reverse(all);
  for (const Object& item : all) by_key.emplace(sort_key(item, path, keeps_case), item);
  all.clear();
  for (const auto& entry : by_key) all.push_back(entry.second);
  if (reverses.is_true()) std::ranges::reverse(all);
  return all;
}

Arguments after(std::size_t count, Given given) {
  return {{given.plain.begin() + static_cast<std::ptrdiff_t>(count), given.plain.end()},
          given.named};
}

template <bool kKeeps, bool kByAttribute>
Object select(Self self, Given given) {
  constexpr std::size_t kTest = kByAttribute ? 1 : 0;
  Objects kept;
  for (const Object& item : self.is_true() ? self.elements() : Objects()) {
    const Object tested = kByAttribute && !given.plain.empty() ? pick(item, given.plain[0]) : item;
    const bool passes = given.plain.size() > kTest ? passes_test(given.plain[kTest].string().bytes,
                                                                 tested, after(kTest + 1, given))
                                                   : tested.is_true();
    if (passes == kKeeps) kept.push_back(item);
  }
  return {std::move(kept), Type::generator};
}

Object map(Self self, Given given) {
  Objects all = self.is_true() ? self.elements() : Objects();
  for (Object& item : all) {
    if (given.plain.empty()) {
      const Objects a = given.bind({"attribute", "default"});
      item = pick(item, a[0]);
      if (item.is(Type::undefined)) item = a[1];
    } else if (given.plain[0] == Object("map")) {
      throw Unsupported("map('map') is not supported");
    } else {
      item = apply_filter(given.plain[0].string().bytes, item, after(1, given));
    }
  }
  return {std::move(all), Type::generator};
}

Object unique(Self self, Given given) {
  const Objects a = given.bind({"case_sensitive", "attribute"});
  Objects keys, kept;
  for (const Object& item : self.elements()) {
    const Object key = sort_key(item, a[1], a[0]);
    if (std::ranges::count(keys, key) == 0) keys.push_back(key), kept.push_back(item);
  }
  return {std::move(kept), Type::generator};
}

Object margin_of(const Object& width) {
  return width.is_whole() ? combine("*", " ", width) : width;
}

// With the arguments that transformers gives it.
Object to_json(Self self, Given given) {
  const Objects a = given.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii = a[0].is_true(), .sorts = a[3].is_true()};
  if (const Object margin = margin_of(a[1]); margin.is(Type::string)) {
    style.indent = margin.string().bytes;
    style.comma = ",";
  }
  if (a[2].is_true()) {
    style.comma = item_of(a[2], std::int64_t{0}).string().bytes;
    style.colon = item_of(a[2], std::int64_t{1}).string().bytes;
  }
  return spell_json(self, style);
}

Object indent(Self self, Given given) {
  const Objects a = given.bind({"width", "first", "blank"});
  const Object margin = margin_of(a[0].is(Type::undefined) ? std::int64_t{4} : a[0]);
  Objects lines = call_method("splitlines", combine("+", self, "\n")).items();
  for (Object& line : lines) {
    if (&line == lines.data() ? a[1].is_true() : line.is_true() || a[2].is_true())
      line = combine("~", margin, line);
  }
  return joined("\n", lines);
}

template <bool kWhole>
Object to_number(Self self, Given given) {
  const Object fallback = given.bind({"default"})[0];
  double value = self.is_number() ? self.number() : NAN;
  if (self.is(Type::string)) {
    const std::string text = call_method("strip", self).string().bytes;
    char* end = nullptr;
    value = std::strtod(text.c_str(), &end);
    if (text.empty() || *end != 0) value = NAN;
  }
  if (std::isnan(value) && !fallback.is(Type::undefined)) return fallback;
  if (std::isnan(value)) value = 0;
  if (!kWhole) return value;
  if (std::abs(value) >= 0x1p53) throw Unsupported("an integer beyond 53 bits is not supported");
  return static_cast<std::int64_t>(value);
}

Object with_default(Self self, Given given) {
  const Objects a = given.bind({"default_value", "boolean"});
  if (a[1].is_true() ? self.is_true() : !self.is(Type::undefined)) return self;
  return given.plain.empty() && a[0].is(Type::undefined) ? "" : a[0];
}

Object length(Self self, Given /*given*/) {
  if (self.is(Type::generator)) self.mistaken_for("a list");
  if (!self.is(Type::string)) return std::ssize(self.elements());
  std::int64_t count = 0;
  self.string().each([&](auto... /*character*/) { ++count; });
  return count;
}

template <bool kLargest>
Object extreme(Self self, Given given) {
  const Objects a = given.bind({"case_sensitive", "attribute"});
  return item_of(sorted(self.elements(), a[1], a[0], kLargest), std::int64_t{0});
}

Object escape(Self self, Given /*given*/) {
  return escaped(self.is(Type::string) ? self.string() : spell(self));
}

const std::map<std::string, Object (*)(Self, Given)>& filters() {
  static const std::map<std::string, Object (*)(Self, Given)> all{
      {"count", length},
      {"length", length},
      {"d", with_default},
      {"default", with_default},
      {"e", escape},
      {"escape", escape},
      {"float", to_number<false>},
      {"int", to_number<true>},
      {"indent", indent},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"tojson", to_json},
      {"unique", unique},
      {"trim", [](Self self, Given given) { return call_method("strip", self, given); }},
      {"string", [](Self self, Given) { return self.is(Type::string) ? self : spell(self); }},
      {"list", [](Self self, Given) { return Object(self.elements()); }},
      {"first", [](Self self, Given) { return item_of(self.elements(), std::int64_t{0}); }},
      {"last", [](Self self, Given) { return item_of(self.elements(), std::int64_t{-1}); }},
      {"abs", [](Self self,
                 Given) { return combine("*", self, std::int64_t{self.number() < 0 ? -1 : 1}); }},
      {"reverse",
       [](Self self, Given) {
         return slice_of(self.is(Type::string) ? self : self.elements(), {}, {}, std::int64_t{-1});
       }},
      {"items",
       [](Self self, Given) {
         return Object(self.is(Type::undefined) ? Objects() : pairs_of(self), Type::generator);
       }},
      {"safe",
       [](Self self, Given) {
         String text = spell(self);
         text.is_markup = true;
         return Object(std::move(text));
       }},
      {"join",
       [](Self self, Given given) {
         const Objects a = given.bind({"d", "attribute"});
         Objects all = self.elements();
         for (Object& item : all) item = pick(item, a[1]);
         return Object(joined(spell(a[0]), all));
       }},
      {"sort",
       [](Self self, Given given) {
         const Objects a = given.bind({"reverse", "case_sensitive", "attribute"});
         return Object(sorted(self.elements(), a[2], a[1], a[0]));
       }},
      {"dictsort",
       [](Self self, Given given) {
         const Objects a = given.bind({"case_sensitive", "by", "reverse"});
         return Object(sorted(pairs_of(self), std::int64_t{a[1] == Object("value")}, a[0], a[2]));
       }},
  };
  return all;
}

}  // namespace

Object apply_filter(const std::string& name, const Object& value, const Arguments& arguments) {
  if (const auto found = filters().find(name); found != filters().end())
    return found->second(value, arguments);
  for (const char* method : {"capitalize", "lower", "replace", "title", "upper"}) {
    if (name == method) return call_method(method, value, arguments);
  }
  throw Unsupported("the filter '", name, "' is not supported");
}

bool passes_test(const std::string& name, const Object& value, const Arguments& arguments) {
  static const std::map<std::string, Type> types{
      {"undefined", Type::undefined}, {"none", Type::none},        {"boolean", Type::boolean},
      {"integer", Type::integer},     {"float", Type::number},     {"string", Type::string},
      {"mapping", Type::dict},        {"callable", Type::function}};
  static const std::map<std::string, const char*> operators{
      {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
      {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  if (types.contains(name)) return value.is(types.at(name));
  if (name == "defined") return !value.is(Type::undefined);
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false")
    return value.is(Type::boolean) && value.is_true() == (name == "true");
  if (name == "odd" || name == "even") return (value.whole() % 2 == 0) == (name == "even");
  if (name == "sequence" || name == "iterable") {
    return value.is_sequence() || value.is(Type::string) || value.is(Type::dict) ||
           value.is(Type::undefined) || (name == "iterable" && value.is(Type::generator));
  }
  const Object other = arguments.bind({"other"})[0];
  if (operators.contains(name)) return combine(operators.at(name), value, other).is_true();
  if (name == "sameas") return value.type() == other.type() && value == other;
  if (name == "divisibleby") return !combine("%", value, other).is_true();
  throw Unsupported("the test '", name, "' is not supported");
}

}  // namespace trainyard::jinja
