#include "parquet.hpp"

#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <parquet/arrow/writer.h>

#include "../../common/tables/status.hpp"

namespace trainyard {
namespace {

using tables::check;
using tables::checked;

template <class Builder, class Convert>
std::shared_ptr<arrow::Array> build(const Value::List& cells, const Convert& convert) {
  Builder builder;
  for (const Value& cell : cells)
    check(cell.is_none() ? builder.AppendNull() : builder.Append(std::invoke(convert, cell)));
  return checked(builder.Finish());
}

std::shared_ptr<arrow::Array> array_of(const Value::List& cells) {
  const auto all_are = [&](const auto& fits) {
    return std::ranges::all_of(
        cells, [&](const Value& cell) { return cell.is_none() || std::invoke(fits, cell); });
  };
  const auto as_text = [](const Value& cell) {
    return cell.is_text() ? cell.as_text() : to_json(cell);
  };
  if (all_are(&Value::is_text)) return build<arrow::StringBuilder>(cells, as_text);
  if (all_are([](const Value& cell) { return cell.type() == Value::Type::integer; }))
    return build<arrow::Int64Builder>(cells, &Value::as_integer);
  if (all_are(&Value::is_number)) return build<arrow::DoubleBuilder>(cells, &Value::as_number);
  if (all_are([](const Value& cell) { return cell.type() == Value::Type::boolean; }))
    return build<arrow::BooleanBuilder>(cells, [](const Value& cell) { return cell == true; });
  if (!all_are(&Value::is_list)) return build<arrow::StringBuilder>(cells, as_text);

  Value::List items;
  arrow::Int32Builder offsets;
  for (const Value& cell : cells) {
    check(cell.is_none() ? offsets.AppendNull()
                         : offsets.Append(static_cast<std::int32_t>(items.size())));
    items.insert(items.end(), cell.items().begin(), cell.items().end());
  }
  check(offsets.Append(static_cast<std::int32_t>(items.size())));
  return checked(arrow::ListArray::FromArrays(*checked(offsets.Finish()), *array_of(items)));
}

}  // namespace

std::string parquet_of(const std::vector<std::string>& names,
                       const std::vector<Value::List>& columns) {
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (std::size_t i = 0; i < names.size(); ++i)
    fields.push_back(arrow::field(names[i], arrays.emplace_back(array_of(columns[i]))->type()));
  const auto sink = checked(arrow::io::BufferOutputStream::Create());
  check(parquet::arrow::WriteTable(
      *arrow::Table::Make(arrow::schema(fields), arrays), arrow::default_memory_pool(), sink,
      parquet::DEFAULT_MAX_ROW_GROUP_LENGTH,
      parquet::WriterProperties::Builder().compression(arrow::Compression::SNAPPY)->build()));
  return checked(sink->Finish())->ToString();
}

}  // namespace trainyard
