#include "operators.hpp"

#include <algorithm>
#include <cmath>

#include "spelling.hpp"
#include "strings.hpp"

namespace trainyard::jinja {
namespace {

bool contains(const Object& whole, const Object& part) {
  if (whole.is(Type::string)) return search(whole.string(), part.string()) != std::string::npos;
  if (whole.is(Type::dict)) return whole.find(part) != nullptr;
  return !whole.is(Type::undefined) && std::ranges::count(whole.items(), part) > 0;
}

Object concatenated(const Object& left, const Object& right) {
  if (left.is(Type::string)) {
    const String &first = left.string(), &second = right.string();
    if (first.is_markup || second.is_markup) return escaped(first).add(escaped(second));
    return std::move(first.part(0).add(second));
  }
  Objects all = left.items();
  all.insert(all.end(), right.items().begin(), right.items().end());
  return {std::move(all), left.type()};
}

Object repeated(const Object& part, std::int64_t times) {
  String text;
  Objects items;
  for (; times > 0; --times) {
    spend(part.is(Type::string) ? 16 : 16 + 64 * part.items().size());
    if (part.is(Type::string)) text.add(part.string());
    if (part.is_sequence()) items.insert(items.end(), part.items().begin(), part.items().end());
  }
  return part.is(Type::string) ? Object(std::move(text)) : Object(std::move(items), part.type());
}

Object arithmetic(std::string_view name, const Object& left, const Object& right) {
  const double a = left.number(), b = right.number();
  if (b == 0 && (name == "/" || name == "//" || name == "%")) throw Error("it divides by zero");
  if (name == "/") return a / b;
  const double result = name == "+"    ? a + b
                        : name == "-"  ? a - b
                        : name == "*"  ? a * b
                        : name == "**" ? std::pow(a, b)
                        : name == "//" ? std::floor(a / b)
                                       : a - b * std::floor(a / b);
  if (!left.is_whole() || !right.is_whole() || (name == "**" && b < 0)) return result;
  if (constexpr double kExact = 0x1p53;
      std::max({std::abs(a), std::abs(b), std::abs(result)}) >= kExact)
    throw Unsupported("arithmetic on integers beyond 53 bits is not supported");
  return static_cast<std::int64_t>(result);
}

std::optional<Object> method_of(const Object& owner, const std::string& name) {
  if (const StringMethod method = owner.is(Type::string) ? string_method(name) : nullptr)
    return Object::function([=](const Arguments& given) { return method(owner.string(), given); });
  if (!owner.is(Type::dict) ||
      (name != "get" && name != "keys" && name != "values" && name != "items"))
    return std::nullopt;
  return Object::function([=](const Arguments& given) -> Object {
    if (name == "get") {
      const Object* found = owner.find(given.bind({"key", "default"})[0]);
      return found != nullptr ? *found : given.plain.size() > 1 ? given.plain[1] : Object::none();
    }
    Objects all = pairs_of(owner);
    for (Object& pair : all) {
      if (name != "items") pair = Object(pair.items()[name == "keys" ? 0 : 1]);
    }
    return all;
  });
}

}  // namespace

Object combine(std::string_view name, const Object& left, const Object& right) {
  if (name == "==" || name == "!=") return (left == right) == (name == "==");
  if (name == "<" || name == ">=") return (left < right) == (name == "<");
  if (name == ">" || name == "<=") return (right < left) == (name == ">");
  if (name == "in" || name == "not in") return contains(right, left) == (name == "in");
  if (name == "~") return std::move(spell(left).add(spell(right)));
  const auto is_row = [](const Object& value) {
    return value.is(Type::string) || value.is_sequence();
  };
  if (name == "+" && is_row(left)) return concatenated(left, right);
  if (name == "*" && is_row(left)) return repeated(left, right.whole());
  if (name == "*" && is_row(right)) return repeated(right, left.whole());
  if (name == "%" && is_row(left)) throw Unsupported("formatting text with % is not supported");
  return arithmetic(name, left, right);
}

Object item_of(const Object& owner, const Object& key) {
  if (owner.is(Type::undefined)) owner.mistaken_for("a dict or a list");
  if (owner.is(Type::dict) || owner.is(Type::attributes)) {
    if (const Object* found = owner.find(key)) return *found;
  } else if (key.is_whole() && (owner.is_sequence() || owner.is(Type::string))) {
    const Object row = owner.is_sequence() ? owner : Object(owner.elements());
    const std::int64_t at = key.whole() < 0 ? key.whole() + std::ssize(row.items()) : key.whole();
    if (at >= 0 && at < std::ssize(row.items())) return row.items()[at];
  }
  if (!key.is(Type::string)) return {};
  return method_of(owner, key.string().bytes).value_or(Object::undefined(key.string().bytes));
}

Object attribute_of(const Object& owner, const Object& name) {
  const std::optional<Object> method = method_of(owner, name.string().bytes);
  return method ? *method : item_of(owner, name);
}

Object slice_of(const Object& owner, const Object& start, const Object& stop, const Object& step) {
  if (!owner.is(Type::string) && !owner.is_sequence()) owner.mistaken_for("text or a list");
  const Objects all = owner.elements();
  const std::int64_t size = std::ssize(all);
  const std::int64_t stride = step.is_whole() ? std::clamp(step.whole(), -size - 1, size + 1) : 1;
  if (stride == 0) throw Error("a slice has a step of 0");
  const std::int64_t low = stride > 0 ? 0 : -1, high = size + low;
  const auto bound = [&](const Object& given, std::int64_t fallback) {
    if (given.is(Type::undefined) || given.is(Type::none)) return fallback;
    return std::clamp(given.whole() < 0 ? given.whole() + size : given.whole(), low, high);
  };
  Objects some;
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  for (std::int64_t at = bound(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end;
       at += stride)
    some.push_back(all[at]);
  return owner.is(Type::string) ? Object(joined({}, some)) : Object(std::move(some), owner.type());
}

Objects pairs_of(const Object& dict) {
  Objects pairs;
  for (const auto& [key, value] : dict.entries())
    pairs.emplace_back(Objects{key, value}, Type::tuple);
  return pairs;
}

}  // namespace trainyard::jinja
