// Named columns of CSV, TSV and JSON Lines files, as people and spreadsheets save them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace trainyard::tables {

struct Column {
  std::string name;
  /// If not, it is read only where the file has it.
  bool required = true;
};

struct Row {
  std::int64_t line = 0;
  /// One for each column that was asked for; nothing if the file lacks it.
  std::vector<std::optional<std::string>> cells;
};

struct Dialect {
  /// By default the one of , tab ; and | that reveals the columns.
  std::optional<char> delimiter;
  std::string encoding = "UTF-8";
};

/// The format is told by the contents. Every error names the file and, if it can, the line.
std::vector<Row> read_table(const std::filesystem::path& path, const std::vector<Column>& columns,
                            const Dialect& dialect);

// The two formats, from text.
std::vector<Row> parse_csv(std::string_view text, const std::string& file,
                           const std::vector<Column>& columns, std::optional<char> delimiter);
std::vector<Row> parse_json_lines(std::string_view text, const std::string& file,
                                  const std::vector<Column>& columns);

/// Calls `visit(line, its number)` for each line that is not blank, trimmed.
void for_each_line(std::string_view text,
                   const std::function<void(std::string_view, std::int64_t)>& visit);
std::string_view trimmed(std::string_view text);
/// Whether a heading names a column, whatever its letter case and the space around it.
bool names_column(std::string_view heading, std::string_view column);

}  // namespace trainyard::tables
