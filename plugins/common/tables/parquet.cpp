#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/io/memory.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include "formats.hpp"
#include "scalars.hpp"
#include "status.hpp"

namespace trainyard::tables {
namespace {

// Dates and times come out as ISO 8601 has them, in UTC if they have a zone.
void add_array(Cells& cells, std::shared_ptr<arrow::Array> array, texts::Spool& spool) {
  if (array->type_id() == arrow::Type::DICTIONARY) {
    const auto& type = static_cast<const arrow::DictionaryType&>(*array->type());
    array = checked(arrow::compute::Cast(*array, type.value_type()));
  }
  const arrow::Type::type id = array->type_id();
  const bool is_nested = arrow::is_nested(id) || id == arrow::Type::EXTENSION;
  cells.is_literal =
      is_nested || arrow::is_numeric(id) || arrow::is_decimal(id) || id == arrow::Type::BOOL;
  CellWriter writer(cells, spool);
  if (is_nested) {
    for (std::int64_t row = 0; row < array->length(); ++row)
      writer.add(array->IsNull(row) ? "" : to_json(exact_value(*checked(array->GetScalar(row)))));
    return writer.flush();
  }
  std::string zone;
  if (const auto* stamps = dynamic_cast<const arrow::TimestampType*>(array->type().get())) {
    zone = stamps->timezone().empty() ? "" : "Z";
    array = checked(array->View(arrow::timestamp(stamps->unit())));
  }
  array = checked(
      arrow::compute::Cast(*array, arrow::large_utf8(), arrow::compute::CastOptions::Unsafe()));
  const auto& strings = static_cast<const arrow::LargeStringArray&>(*array);
  for (std::int64_t row = 0; row < strings.length(); ++row) {
    const std::string_view cell = strings.IsNull(row) ? "" : strings.GetView(row);
    if (cell.empty() || (cells.is_literal && cell == "nan")) {
      writer.add("");
    } else {
      zone.empty() ? writer.add(cell) : writer.add(std::string(cell) + zone);
    }
  }
  writer.flush();
}

}  // namespace

Table parse_parquet(std::string_view bytes, const std::string& file, const Request& request,
                    texts::Spool& spool) {
  constexpr std::int64_t kRowsAtOnce = 8192;
  std::unique_ptr<parquet::arrow::FileReader> reader;
  std::shared_ptr<arrow::Schema> schema;
  try {
    parquet::ReaderProperties properties;
    properties.set_page_checksum_verification(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(
        std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(bytes)),
        properties));
    reader = checked(builder.Build());
    check(reader->GetSchema(&schema));
  } catch (const std::exception& error) {
    throw Error(file, " is truncated, or no Parquet file: ", error.what());
  }
  Table table{.headings = schema->field_names()};
  for (const int column : choose_columns(table.headings, request, file)) {
    Cells& cells = table.columns.emplace_back(table.headings[column]);
    try {
      std::unique_ptr<parquet::arrow::ColumnReader> batches;
      check(reader->GetColumn(column, &batches));
      for (std::shared_ptr<arrow::ChunkedArray> values;
           !values || values->length() == kRowsAtOnce;) {
        check(batches->NextBatch(kRowsAtOnce, &values));
        for (const auto& chunk : values->chunks()) add_array(cells, chunk, spool);
      }
      if (cells.size() != reader->parquet_reader()->metadata()->num_rows())
        throw Error("it lacks rows");
    } catch (const std::exception& error) {
      throw Error(file, ": the column '", cells.name, "' cannot be read: ", error.what());
    }
  }
  table.lines.resize(table.columns.empty() ? 0 : table.columns.front().size());
  std::iota(table.lines.begin(), table.lines.end(), 1);
  return table;
}

}  // namespace trainyard::tables
