// JSON files too large for trainyard::Value.
#pragma once

#include <simdjson.h>

#include <trainyard/error.hpp>
#include <trainyard/files.hpp>

namespace trainyard::tables {

/// simdjson's own limit.
constexpr std::size_t kMaxBytes = simdjson::SIMDJSON_MAXSIZE_BYTES;

class JsonFile {
 public:
  explicit JsonFile(const std::filesystem::path& path);
  JsonFile(const JsonFile&) = delete;
  JsonFile& operator=(const JsonFile&) = delete;

  simdjson::dom::element root() const { return root_; }

 private:
  simdjson::dom::parser parser_;
  simdjson::dom::element root_;
};

/// A string's contents; anything else as JSON.
std::string text_of(simdjson::dom::element value);

}  // namespace trainyard::tables
