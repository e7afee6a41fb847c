// The reader of each format, and what they share.
#pragma once

#include "table.hpp"

namespace trainyard::tables {

// Each fills all but `files`, and writes the cells to `spool`.
Table parse_csv(std::string_view text, const std::string& file, const Request& request,
                const Dialect& dialect, texts::Spool& spool);
Table parse_json_rows(std::string_view text, const std::string& file, const Request& request,
                      texts::Spool& spool);
Table parse_parquet(std::string_view bytes, const std::string& file, const Request& request,
                    texts::Spool& spool);
/// The rows of these files, in whichever formats they have.
Table parse_files(const std::vector<std::filesystem::path>& files, const Request& request,
                  const Dialect& dialect, texts::Spool& spool);

/// The positions of the headings that a request asks for. Errors start with `place`.
std::vector<int> choose_columns(const Names& headings, const Request& request,
                                const std::string& place);
/// How many of the named columns are among these headings.
std::int64_t count_named(const Names& headings, const Request& request);

/// Collects a column's cells one at a time.
class CellWriter {
 public:
  CellWriter(Cells& cells, texts::Spool& spool) : cells_(&cells), spool_(&spool) {}
  void add(std::string_view cell);
  std::int64_t size() const { return cells_->size() + std::ssize(offsets_) - 1; }
  /// Hands what it holds to the column.
  void flush();

 private:
  Cells* cells_;
  texts::Spool* spool_;
  std::vector<std::int32_t> offsets_{0};
  std::string bytes_;
};

}  // namespace trainyard::tables
