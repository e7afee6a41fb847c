// JSON files too large for trainyard::Value.
#pragma once

#include <simdjson.h>

#include <trainyard/error.hpp>

#include "files.hpp"

namespace trainyard::texts {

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

/// JSON Lines, or an array of objects. A value that nobody asks for is never parsed.
class JsonRows {
 public:
  JsonRows(std::string text, const std::string& file);
  JsonRows(const JsonRows&) = delete;
  JsonRows& operator=(const JsonRows&) = delete;

  struct Row {
    std::string_view json;
    std::int64_t line;
  };
  const std::vector<Row>& rows() const { return rows_; }
  const std::string& text() const { return text_; }

  /// Calls `visit(key, its value's JSON)` for each member. That is empty for null, and for the NaN
  /// that Python writes in its place. It throws if the row is no object. Any thread.
  static void visit_members(const Row& row,
                            const std::function<void(std::string_view, std::string_view)>& visit);
  /// Such a value. It is valid until the thread's next call.
  static simdjson::dom::element parse(std::string_view key, std::string_view json);

 private:
  void index_array(const std::string& file);

  std::string text_;
  std::vector<Row> rows_;
};

}  // namespace trainyard::texts
