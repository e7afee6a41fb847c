#include <nlohmann/json.hpp>

#include "trainyard/error.hpp"
#include "trainyard/value.hpp"

namespace trainyard {
namespace {

using Json = nlohmann::ordered_json;
constexpr int kMaxDepth = 64;

Value from(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<std::uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    Value::List items;
    for (const Json& item : json) items.push_back(from(item));
    return Value::list(std::move(items));
  }
  if (json.is_object()) {
    Value::Table entries;
    for (auto it = json.begin(); it != json.end(); ++it) entries.emplace_back(it.key(), from(*it));
    return Value::table(std::move(entries));
  }
  return {};
}

Json to(const Value& value) {
  Json json;
  switch (value.type()) {
    case Value::Type::none:
      break;
    case Value::Type::boolean:
      return value.as_bool();
    case Value::Type::integer:
      return value.as_integer();
    case Value::Type::number:
      return value.as_number();
    case Value::Type::text:
      return value.as_text();
    case Value::Type::list:
      json = Json::array();
      for (const Value& item : value.items()) json.push_back(to(item));
      break;
    case Value::Type::table:
      json = Json::object();
      for (const auto& [key, item] : value.entries()) json[key] = to(item);
      break;
  }
  return json;
}

}  // namespace

Value parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > kMaxDepth) throw Error("JSON is nested deeper than ", kMaxDepth);
    return true;
  };
  try {
    return from(Json::parse(text, limit_depth));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.NAME] MESSAGE"
    throw Error("not JSON: ", message.substr(message.find(' ') + 1, 200));
  }
}

std::string to_json(const Value& value, int indent) {
  return to(value).dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace trainyard
