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

/// Finds the rows of JSON Lines, or of an array, in a text that comes a piece at a time.
class RowFinder {
 public:
  struct Row {
    /// SIMDJSON_PADDING bytes after it may be read.
    std::string_view json;
    std::uint64_t offset;  // In the text.
    std::int64_t line;
  };
  RowFinder(std::string file, std::function<void(const Row&)> visit)
      : file_(std::move(file)), visit_(std::move(visit)) {}

  void add(std::string_view piece);
  void finish();
  bool is_array() const { return form_ == Form::array; }

 private:
  enum class Form : std::uint8_t { unknown, lines, array };
  /// Where in an array it is.
  enum class At : std::uint8_t {
    start,
    first_item,
    next_item,
    item,
    string,
    escape,
    separator,
    end
  };

  void find(bool is_last);
  void find_lines(bool is_last);
  void find_items();
  void step_in_item(char c);
  void give(std::size_t end, std::int64_t line);
  [[noreturn]] void refuse(const char* cause) const;

  std::string file_;
  std::function<void(const Row&)> visit_;
  Form form_ = Form::unknown;
  char line_end_ = 0;
  std::string text_;  // From the start of the row that is under way.
  std::uint64_t dropped_ = 0;
  std::size_t start_ = 0;
  std::size_t seen_ = 0;
  std::int64_t line_ = 1;
  std::int64_t item_line_ = 1;
  std::int64_t depth_ = 0;
  At at_ = At::start;
};

/// Calls `visit(key, its value's JSON)` for each member of a padded row. That is empty for null,
/// and for the NaN that Python writes in its place. It throws if the row is no object. Any thread.
void visit_members(std::string_view row,
                   const std::function<void(std::string_view, std::string_view)>& visit);
/// Parses such a value. The result is valid until the thread's next call.
simdjson::dom::element parse_member(std::string_view key, std::string_view json);

}  // namespace trainyard::texts
