#include "row_groups.hpp"

#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/table.h>
#include <arrow/util/byte_size.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/statistics.h>

#include <trainyard/inputs.hpp>

#include "../../common/tables/status.hpp"

namespace trainyard {
namespace {

// Below Linux's default limit on a process's mappings.
constexpr std::size_t kMostHeld = 30'000;

using tables::check;
using tables::checked;

std::string top_name(const parquet::SchemaDescriptor& schema, int column) {
  return schema.GetColumnRoot(column)->name();
}

std::shared_ptr<arrow::Table> map_table(const std::filesystem::path& path) try {
  const auto file = checked(arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ));
  auto table = checked(checked(arrow::ipc::RecordBatchStreamReader::Open(file))->ToTable());
  check(file->Close());  // The table keeps the mapping, without a descriptor.
  return table;
} catch (const Error& error) {
  throw MachineError("cannot read ", path.string(), " in the cache: ", error.what());
}

std::shared_ptr<arrow::Table> decode(const RowGroups::Group& group,
                                     const std::vector<int>& columns) {
  parquet::ReaderProperties properties;
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties arrow_properties(/*use_threads=*/false);
  arrow_properties.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.OpenFile(group.file, false, properties, group.metadata));
  auto table = checked(
      checked(builder.properties(arrow_properties)->Build())->ReadRowGroup(group.number, columns));
  if (table->num_rows() != group.rows)
    throw Error("it has ", table->num_rows(), " rows instead of ", group.rows);
  return table;
}

// A file is hashed only when that is needed, and by then it may no longer be the one that was
// opened.
std::string contents_as_of(const std::filesystem::path& file, const std::string& stamp) {
  std::string contents = file_fingerprint(file);
  if (file_stamp(file) != stamp)
    throw MachineError(file.string(),
                       " has changed or been touched since the run began; if its "
                       "contents are as they were, the same command goes on");
  return contents;
}

}  // namespace

RowGroups::RowGroups(const std::vector<std::filesystem::path>& files, Policy policy)
    : policy_(std::move(policy)) {
  Digest digest;
  for (const std::filesystem::path& file : files) {
    std::shared_ptr<parquet::FileMetaData> metadata;
    try {
      metadata = parquet::ParquetFileReader::OpenFile(file)->metadata();
    } catch (const std::exception& error) {
      throw OptionError("files", file.string(),
                        " is truncated, or no Parquet file: ", error.what());
    }
    std::set<std::string> names;
    for (int column = 0; column < metadata->num_columns(); ++column)
      names.insert(top_name(*metadata->schema(), column));
    column_names_.insert(names.begin(), names.end());
    for (const std::string& name : policy_.required) {
      if (!names.contains(name))
        throw OptionError("files", file.string(), " has no column '", name,
                          "', only: ", c10::Join(", ", names));
    }
    digest.add(metadata->SerializeToString());
    const std::string stamp = file_stamp(file);
    const auto contents = std::async(std::launch::deferred, contents_as_of, file, stamp).share();
    std::int64_t first_row = 0;
    for (int number = 0; number < metadata->num_row_groups(); ++number) {
      groups_.push_back({file, metadata, number, first_row, metadata->RowGroup(number)->num_rows(),
                         stamp, contents});
      first_row += groups_.back().rows;
    }
  }
  fingerprint_ = digest.hex();
}

std::vector<int> RowGroups::columns_of(const Group& group) const {
  std::vector<int> columns;
  for (int column = 0; column < group.metadata->num_columns(); ++column) {
    if (policy_.wants(top_name(*group.metadata->schema(), column))) columns.push_back(column);
  }
  return columns;
}

std::shared_ptr<arrow::Table> RowGroups::paths_in(const Group& group, const std::string& column) {
  const parquet::SchemaDescriptor& schema = *group.metadata->schema();
  const auto metadata = group.metadata->RowGroup(group.number);
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (top_name(schema, leaf) != column) continue;
    leaves.push_back(leaf);
    const auto counts = metadata->ColumnChunk(leaf)->statistics();
    if (!schema.Column(leaf)->logical_type()->is_string() && counts && counts->HasNullCount() &&
        counts->null_count() == 0)
      return nullptr;
  }
  try {
    return decode(group, leaves);
  } catch (const std::exception&) {
    return nullptr;  // Its rows are reported as bad samples when their turn comes.
  }
}

std::string RowGroups::spill_key(const Group& group) const {
  return c10::str("parquet/2 ", group.contents.get(), " ", group.number, " ",
                  c10::Join(",", columns_of(group)));
}

std::filesystem::path RowGroups::spill_file(const Group& group,
                                            const std::shared_ptr<arrow::Table>& table) const {
  return make_cached(spill_key(group), [&](const std::filesystem::path& draft) {
    const auto rows = table ? table : decode(group, columns_of(group));
    try {
      const auto file = checked(arrow::io::FileOutputStream::Open(draft));
      const auto writer = checked(arrow::ipc::MakeStreamWriter(file, rows->schema()));
      check(writer->WriteTable(*rows));
      check(writer->Close());
      check(file->Close());
    } catch (const Error&) {
      throw MachineError("cannot write to the cache in ", draft.parent_path().string(), ": ",
                         std::strerror(errno),
                         "; make room there, set TRAINYARD_CACHE to another folder, or raise "
                         "`memory_mb`");
    }
  });
}

std::shared_ptr<arrow::Table> RowGroups::load(std::size_t number) {
  const Group& group = groups_[number];
  if (policy_.spills && exists(cache_path(spill_key(group))))
    return map_table(spill_file(group, nullptr));
  if (file_stamp(group.file) != group.stamp && file_fingerprint(group.file) != group.contents.get())
    throw MachineError(group.file.string(), " has changed since the run began; restore it");
  std::shared_ptr<arrow::Table> table = decode(group, columns_of(group));
  const std::int64_t bytes = arrow::util::TotalBufferSize(*table);
  if (const std::scoped_lock lock(mutex_); !policy_.spills || bytes_ + bytes <= policy_.memory) {
    if (held_.contains(number)) bytes_ += bytes - std::exchange(held_[number].bytes, bytes);
    return table;
  }
  return map_table(spill_file(group, table));
}

std::shared_ptr<arrow::Table> RowGroups::read(std::size_t group) {
  std::unique_lock lock(mutex_);
  const auto [entry, fresh] = held_.try_emplace(group);
  if (fresh) {
    // The first to ask decodes it, and the others wait.
    entry->second = {std::async(std::launch::deferred, &RowGroups::load, this, group), 0,
                     recent_.insert(recent_.begin(), group)};
  }
  recent_.splice(recent_.begin(), recent_, entry->second.turn);
  const auto table = entry->second.table;
  // Workers that pass from one group to the next need both.
  while (held_.size() > kMostHeld || (bytes_ > policy_.memory && held_.size() > 2)) {
    bytes_ -= held_.extract(recent_.back()).mapped().bytes;
    recent_.pop_back();
  }
  lock.unlock();
  return table.get();
}

}  // namespace trainyard
