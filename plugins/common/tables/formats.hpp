// The reader of each format, and what they share.
#pragma once

#include "table.hpp"

namespace trainyard::tables {

// Each fills all but `files`.
Table parse_csv(std::string_view text, const std::string& file, const Request& request,
                const Dialect& dialect);
Table parse_json_rows(std::string text, const std::string& file, const Request& request);
Table parse_parquet(std::string bytes, const std::string& file, const Request& request);

/// The positions of the headings that a request asks for. Errors start with `place`.
std::vector<int> choose_columns(const Names& headings, const Request& request,
                                const std::string& place);
/// How many of the named columns are among these headings.
std::int64_t count_named(const Names& headings, const Request& request);

/// Collects a column's cells one at a time.
class CellWriter {
 public:
  explicit CellWriter(Cells& cells) : cells_(&cells) {}
  void add(std::string_view cell);
  std::int64_t size() const { return cells_->size() + std::ssize(offsets_) - 1; }
  /// Hands what it holds to the column.
  void flush();

 private:
  Cells* cells_;
  std::vector<std::int32_t> offsets_{0};
  std::string bytes_;
};

}  // namespace trainyard::tables
