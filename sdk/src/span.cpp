#include "trainyard/span.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "trainyard/error.hpp"

namespace trainyard {
namespace {

constexpr double kLargest = 1e12;

Span unit_named(std::string name) {
  using enum Span::Unit;
  static const std::map<std::string, Span> units = {
      {"", {1, steps}},         {"step", {1, steps}},     {"epoch", {1, epochs}},
      {"%", {1, percent}},      {"s", {1, seconds}},      {"sec", {1, seconds}},
      {"second", {1, seconds}}, {"min", {60, seconds}},   {"minute", {60, seconds}},
      {"h", {3600, seconds}},   {"hour", {3600, seconds}}};
  std::erase(name, ' ');
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.size() > 3 && name.back() == 's') name.pop_back();
  const auto found = units.find(name);
  return found == units.end() ? Span{NAN, steps} : found->second;
}

}  // namespace

Span Span::parse(const Value& value) {
  Span span{NAN, Unit::steps};
  if (value.is_number()) span.amount = value.as_number();
  if (value.is_text()) {
    const std::string& text = value.as_text();
    const char* end = text.data() + text.size();
    double amount = NAN;
    const auto parsed = std::from_chars(text.data(), end, amount);
    span = unit_named(std::string(parsed.ptr, end));
    span.amount *= amount;
  }
  if (!(span.amount >= 0 && span.amount <= kLargest) ||
      (span.unit == Unit::steps && span.amount != std::floor(span.amount))) {
    throw Error("expected a whole number of steps, or an amount and its unit, got ", value.str());
  }
  return span;
}

Value Span::value() const {
  const auto whole = static_cast<std::int64_t>(amount);
  if (unit == Unit::steps) return whole;
  const std::string number = (amount == std::floor(amount) ? Value(whole) : Value(amount)).str();
  if (unit == Unit::epochs) return number + (amount == 1 ? " epoch" : " epochs");
  return number + (unit == Unit::percent ? "%" : " s");
}

std::int64_t Span::steps(std::int64_t steps_per_epoch, std::int64_t length) const {
  if (unit == Unit::seconds) throw Error("a time is no number of steps: ", value().str());
  if (unit == Unit::epochs) return std::llround(amount * static_cast<double>(steps_per_epoch));
  if (unit == Unit::percent) return std::llround(amount * static_cast<double>(length) / 100);
  return std::llround(amount);
}

}  // namespace trainyard
