#include "json.hpp"

namespace trainyard::texts {

JsonFile::JsonFile(const std::filesystem::path& path) {
  if (const auto error = parser_.parse(read_unpacked_text(path)).get(root_)) {
    throw Error(path.string(), " is truncated or not JSON: ", simdjson::error_message(error));
  }
}

std::string text_of(simdjson::dom::element value) {
  return value.is_string() ? std::string(value.get_string().value()) : simdjson::minify(value);
}

JsonRows::JsonRows(std::string text, const std::string& file) : text_(std::move(text)) {
  text_.reserve(text_.size() + simdjson::SIMDJSON_PADDING);
  if (trimmed(text_).starts_with('[')) {
    index_array(file);
    return;
  }
  for_each_line(text_,
                [&](std::string_view json, std::int64_t line) { rows_.push_back({json, line}); });
}

void JsonRows::index_array(const std::string& file) {
  const char* counted = std::string_view(text_).begin();
  std::int64_t line = 1;
  try {
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document document =
        parser.iterate(text_.data(), text_.size(), text_.capacity());
    for (auto item : document.get_array()) {
      const std::string_view json = trimmed(item.raw_json().value());
      line += std::count(counted, json.begin(), '\n');
      counted = json.begin();
      rows_.push_back({json, line});
    }
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
  } catch (const simdjson::simdjson_error& error) {
    throw Error(file, ": the array is broken after line ", line, ": ", error.what());
  }
}

void JsonRows::visit_members(
    const Row& row, const std::function<void(std::string_view, std::string_view)>& visit) try {
  thread_local simdjson::ondemand::parser parser;
  simdjson::ondemand::document document = parser.iterate(
      row.json.data(), row.json.size(), row.json.size() + simdjson::SIMDJSON_PADDING);
  for (simdjson::ondemand::field member : document.get_object()) {
    const std::string_view key = member.unescaped_key();
    std::string_view json = trimmed(member.value().raw_json_token());
    if (json.starts_with('[') || json.starts_with('{')) json = trimmed(member.value().raw_json());
    visit(key, json == "null" || json == "NaN" ? "" : json);
  }
  if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
} catch (const simdjson::simdjson_error& error) {
  throw Error("this is no JSON object (", error.what(),
              "); write one object on each line, or an array of them");
}

simdjson::dom::element JsonRows::parse(std::string_view key, std::string_view json) {
  thread_local simdjson::dom::parser parser;
  simdjson::dom::element value;
  if (const auto error = parser.parse(json.data(), json.size(), false).get(value)) {
    throw Error("this is no JSON object, since '", key, "' is ", json.substr(0, 100), " (",
                simdjson::error_message(error), "); mend that value");
  }
  return value;
}

}  // namespace trainyard::texts
