#include "trainyard/value.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <variant>

#include "trainyard/error.hpp"

namespace trainyard {

struct Value::Impl {
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Table> data;
  std::shared_ptr<const Origin> origin;
};

namespace {

template <class T, class Variant>
auto& expect(Variant& data, const Value& value, const char* expected) {
  auto* held = std::get_if<T>(&data);
  if (held == nullptr) throw Error("expected ", expected, ", got ", value.str());
  return *held;
}

std::string number_text(double number) {
  std::array<char, 32> buffer{};
  const auto end = std::to_chars(buffer.data(), buffer.data() + buffer.size(), number);
  std::string text(buffer.data(), end.ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// TOML's basic strings are JSON's, except that they also escape DEL.
std::string toml_string(const std::string& text) {
  std::string out;
  for (const char c : to_json(text)) out += c == '\x7f' ? "\\u007f" : std::string(1, c);
  return out;
}

}  // namespace

Value::Value() noexcept = default;
Value::Value(std::int64_t value) { impl().data = value; }
Value::Value(double value) { impl().data = value; }
Value::Value(std::string value) { impl().data = std::move(value); }
Value::Value(const char* value) : Value(std::string(value)) {}
Value::Value(const Value& other)
    : impl_(other.impl_ ? std::make_unique<Impl>(*other.impl_) : nullptr) {}
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

Value& Value::operator=(Value other) noexcept {
  impl_.swap(other.impl_);
  return *this;
}

Value Value::boolean(bool value) {
  Value result;
  result.impl().data = value;
  return result;
}

Value Value::list(List items) {
  Value value;
  value.impl().data = std::move(items);
  return value;
}

Value Value::table(Table entries) {
  Value value;
  value.impl().data = std::move(entries);
  return value;
}

Value::Impl& Value::impl() {
  if (!impl_) impl_ = std::make_unique<Impl>();
  return *impl_;
}

const Value::Impl& Value::impl() const {
  static const Impl none;
  return impl_ ? *impl_ : none;
}

Value::Type Value::type() const { return static_cast<Type>(impl().data.index()); }
bool Value::as_bool() const { return expect<bool>(impl().data, *this, "true or false"); }
const std::string& Value::as_text() const {
  return expect<std::string>(impl().data, *this, "text");
}
std::int64_t Value::as_integer() const {
  return expect<std::int64_t>(impl().data, *this, "an integer");
}

double Value::as_number() const {
  if (type() == Type::integer) return static_cast<double>(as_integer());
  return expect<double>(impl().data, *this, "a number");
}

const Value::List& Value::items() const {
  static const List empty;
  return is_none() ? empty : expect<List>(impl().data, *this, "a list");
}

const Value::Table& Value::entries() const {
  static const Table empty;
  return is_none() ? empty : expect<Table>(impl().data, *this, "a table");
}

Value::List& Value::edit_items() {
  if (is_none()) impl().data = List();
  return expect<List>(impl().data, *this, "a list");
}

Value::Table& Value::edit_entries() {
  if (is_none()) impl().data = Table();
  return expect<Table>(impl().data, *this, "a table");
}

const Value* Value::find(std::string_view key) const {
  if (!is_table()) return nullptr;
  const auto found = std::ranges::find(entries(), key, &Table::value_type::first);
  return found == entries().end() ? nullptr : &found->second;
}

Value* Value::find(std::string_view key) {
  return const_cast<Value*>(std::as_const(*this).find(key));
}

const Value& Value::operator[](std::string_view key) const {
  static const Value none;
  const Value* found = find(key);
  return found != nullptr ? *found : none;
}

Value& Value::set(std::string_view key, Value value) {
  if (Value* found = find(key)) return *found = std::move(value);
  return edit_entries().emplace_back(key, std::move(value)).second;
}

bool Value::erase(std::string_view key) {
  return is_table() &&
         std::erase_if(edit_entries(), [&](const auto& entry) { return entry.first == key; }) > 0;
}

bool Value::operator==(const Value& other) const {
  if (!is_table() || !other.is_table()) return impl().data == other.impl().data;
  return entries().size() == other.entries().size() &&
         std::ranges::all_of(entries(), [&](const auto& entry) {
           const Value* found = other.find(entry.first);
           return found != nullptr && *found == entry.second;
         });
}

std::string Value::str() const {
  std::string text;
  switch (type()) {
    case Type::none:
      return "nothing";
    case Type::boolean:
      return as_bool() ? "true" : "false";
    case Type::integer:
      return std::to_string(as_integer());
    case Type::number:
      return number_text(as_number());
    case Type::text:
      return toml_string(as_text());
    case Type::list:
      for (const Value& item : items()) text += (text.empty() ? "" : ", ") + item.str();
      return "[" + text + "]";
    case Type::table:
      for (const auto& [key, item] : entries()) {
        text += (text.empty() ? "" : ", ") + toml_key(key) + " = " + item.str();
      }
      return text.empty() ? "{}" : "{ " + text + " }";
  }
  return text;
}

const std::shared_ptr<const Origin>& Value::origin() const { return impl().origin; }
void Value::set_origin(std::shared_ptr<const Origin> origin) { impl().origin = std::move(origin); }

std::string toml_key(const std::string& key) {
  const auto bare = [](unsigned char c) {
    return (c < 128 && std::isalnum(c) != 0) || c == '_' || c == '-';
  };
  return !key.empty() && std::ranges::all_of(key, bare) ? key : toml_string(key);
}

}  // namespace trainyard
