// A decoded row group in the cache, from where any row comes with one small read.
#pragma once

#include <arrow/type_fwd.h>

#include <trainyard/store.hpp>

#include "../../common/texts/spool.hpp"

namespace trainyard {

/// A row, among some of its neighbours.
struct RowIn {
  std::shared_ptr<arrow::Table> table;
  std::int64_t row = 0;
};

class SpillWriter {
 public:
  SpillWriter(const std::filesystem::path& draft, std::int64_t rows_in_piece)
      : spool_(draft), rows_in_piece_(rows_in_piece) {}

  void add(const std::shared_ptr<arrow::Table>& rows);
  void close();

 private:
  void add_piece(const arrow::Table& rows);

  texts::Spool spool_;
  std::int64_t rows_in_piece_;
  std::shared_ptr<arrow::Table> left_;
  std::vector<std::uint64_t> starts_;
};

/// Any thread.
RowIn read_spilled(const std::filesystem::path& path, std::int64_t row);

}  // namespace trainyard
