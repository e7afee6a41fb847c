#include "json.hpp"

namespace trainyard::tables {

JsonFile::JsonFile(const std::filesystem::path& path) {
  if (const auto error = parser_.parse(read_text(path, kMaxBytes)).get(root_)) {
    throw Error(path.string(), " is truncated or not JSON: ", simdjson::error_message(error));
  }
}

std::string text_of(simdjson::dom::element value) {
  return value.is_string() ? std::string(value.get_string().value()) : simdjson::minify(value);
}

}  // namespace trainyard::tables
