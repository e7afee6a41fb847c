#include "table.hpp"

#include <algorithm>

#include "json.hpp"

namespace trainyard::tables {
namespace {

// Null counts as an empty cell. An exact key wins over one in another letter case.
std::optional<std::string> cell_in(simdjson::dom::object object, const std::string& column) {
  std::optional<std::string> cell;
  bool exact = false;
  for (const auto [key, value] : object) {
    if (!names_column(key, column) || (exact && key != column)) continue;
    if (exact) throw Error("it has '", key, "' twice");
    if (value.is_array() || value.is_object())
      throw Error("'", key, "' should be text or a number, but is ", text_of(value).substr(0, 100));
    exact = key == column;
    cell = value.is_null() ? "" : text_of(value);
  }
  return cell;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00a0", "\ufeff"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

void for_each_line(std::string_view text,
                   const std::function<void(std::string_view, std::int64_t)>& visit) {
  const char ending = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (std::int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find(ending));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (!trimmed(line).empty()) visit(trimmed(line), number);
  }
}

bool names_column(std::string_view heading, std::string_view column) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(trimmed(heading), column, {}, lower, lower);
}

std::vector<Row> parse_json_lines(std::string_view text, const std::string& file,
                                  const std::vector<Column>& columns) {
  simdjson::dom::parser parser;
  std::vector<Row> rows;
  for_each_line(text, [&](std::string_view json, std::int64_t line) {
    try {
      simdjson::dom::object object;
      if (const auto error = parser.parse(json.data(), json.size()).get(object)) {
        throw Error("this is no JSON object (", simdjson::error_message(error),
                    "); write one object on each line");
      }
      Row& row = rows.emplace_back(Row{line});
      for (std::size_t i = 0; i < columns.size(); ++i) {
        const bool has = row.cells.emplace_back(cell_in(object, columns[i].name)).has_value();
        if (!has && columns[i].required)
          throw Error("it has no '", columns[i].name, "': ", json.substr(0, 200));
        if (has != rows.front().cells[i].has_value())
          throw Error("only one of this line and line ", rows.front().line, " has '",
                      columns[i].name, "'; give it to all");
      }
    } catch (const Error& error) {
      throw Error(file, ":", line, ": ", error.what());
    }
  });
  return rows;
}

std::vector<Row> read_table(const std::filesystem::path& path, const std::vector<Column>& columns,
                            const Dialect& dialect) {
  const std::string text = read_text(path, kMaxBytes, dialect.encoding);
  const std::string_view start = trimmed(text);
  if (start.empty()) throw Error(path.string(), " is empty");
  const bool is_json = start.starts_with('{') ||
                       (start.starts_with('[') && trimmed(start.substr(1)).starts_with('{'));
  std::vector<Row> rows = is_json ? parse_json_lines(text, path, columns)
                                  : parse_csv(text, path, columns, dialect.delimiter);
  if (rows.empty()) throw Error(path.string(), " has no rows");
  return rows;
}

}  // namespace trainyard::tables
