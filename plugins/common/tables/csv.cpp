// RFC 4180, with any delimiter and line end.
#include <algorithm>
#include <trainyard/error.hpp>

#include "table.hpp"

namespace trainyard::tables {
namespace {

using Cells = std::vector<std::string>;

constexpr int kMostTitleRows = 20;

class Records {
 public:
  Records(std::string_view text, const std::string& file, char delimiter)
      : rest_(text), file_(&file), ends_{delimiter, '\r', '\n'} {}

  /// The next one that is not blank, less its empty cells at the end; none at the end of the file.
  Cells next() {
    Cells cells;
    while (cells.empty() && !rest_.empty()) {
      line_ = next_line_;
      do {
        cells.push_back(cell());
      } while (take({ends_.data(), 1}));
      if (take("\r\n") || take("\n") || take("\r")) ++next_line_;
      width_ = cells.size();
      while (!cells.empty() && trimmed(cells.back()).empty()) cells.pop_back();
    }
    return cells;
  }

  std::int64_t line() const { return line_; }
  /// Of the last record, empty cells included.
  std::size_t width() const { return width_; }
  std::string place() const { return c10::str(*file_, ":", line_); }

 private:
  bool take(std::string_view start) {
    const bool found = rest_.starts_with(start);
    if (found) rest_.remove_prefix(start.size());
    return found;
  }

  std::string_view take_until(std::size_t end) {
    const std::string_view taken = rest_.substr(0, end);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string cell() {
    const std::size_t first = rest_.find_first_not_of(ends_[0] == ' ' ? "" : " ");
    if (first == std::string_view::npos || rest_[first] != '"')
      return std::string(take_until(rest_.find_first_of(ends_)));
    rest_.remove_prefix(first + 1);
    std::string text;
    while (true) {
      const std::string_view part = take_until(rest_.find_first_of("\"\r\n"));
      text += part;
      if (take("\r\n") || take("\n") || take("\r")) {
        text += '\n';
        ++next_line_;
      } else if (take("\"\"")) {
        text += '"';
      } else if (take("\"")) {
        break;
      } else {
        throw Error(place(), ": a quote opens here and is never closed");
      }
    }
    if (trimmed(take_until(rest_.find_first_of(ends_))).empty()) return text;
    throw Error(
        place(),
        ": text follows a closing quote; quote the whole cell, and double the quotes inside it");
  }

  std::string_view rest_;
  const std::string* file_;
  std::string ends_;
  std::int64_t line_ = 0;
  std::int64_t next_line_ = 1;
  std::size_t width_ = 0;
};

struct Layout {
  Records records;  // Just after the header.
  Cells header;
  std::vector<std::optional<std::size_t>> positions;
  std::int64_t found = 0;
};

Layout match(const Records& records, const Cells& header, const std::vector<Column>& columns) {
  Layout layout{records, header};
  for (const Column& column : columns) {
    const auto at = std::ranges::find_if(
        header, [&](const std::string& heading) { return names_column(heading, column.name); });
    layout.positions.push_back(
        at == header.end() ? std::nullopt : std::optional<std::size_t>(at - header.begin()));
    layout.found += at == header.end() ? 0 : 1;
  }
  return layout;
}

// The header is the first row, under any delimiter, that names the most columns.
Layout find_header(std::string_view text, const std::string& file,
                   const std::vector<Column>& columns, const std::string& delimiters) {
  std::optional<Layout> best;
  std::optional<Error> fault;
  for (const char delimiter : delimiters) {
    Records records(text, file, delimiter);
    try {
      for (int row = 0; row <= kMostTitleRows; ++row) {
        const Cells cells = records.next();
        Layout layout = match(records, cells, columns);
        const bool is_wider =
            best && row == 0 && best->found == 0 && cells.size() > best->header.size();
        if (!best || layout.found > best->found || is_wider) best = std::move(layout);
      }
    } catch (const Error& error) {  // Under a wrong delimiter, quotes seem misplaced.
      if (!fault) fault = error;
    }
  }
  if (!best) throw Error(*fault);
  return *best;
}

std::string listed(const Cells& names) {
  std::string text;
  for (const std::string& name : names)
    text += (text.empty() ? "'" : ", '") + name.substr(0, 40) + "'";
  return text.empty() ? "nothing" : text.substr(0, 400);
}

void check_header(const Layout& layout, const std::vector<Column>& columns) {
  Cells missing;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (!layout.positions[i] && (columns[i].required || layout.found == 0))
      missing.push_back(columns[i].name);
    if (std::ranges::count_if(layout.header, [&](const std::string& heading) {
          return names_column(heading, columns[i].name);
        }) > 1) {
      throw Error(layout.records.place(), ": two columns are named '", columns[i].name,
                  "'; rename one");
    }
  }
  if (missing.empty()) return;
  throw Error(layout.records.place(), ": the header has ", listed(layout.header), ", but not ",
              listed(missing), "; add a header row, or name the columns in the options");
}

}  // namespace

std::vector<Row> parse_csv(std::string_view text, const std::string& file,
                           const std::vector<Column>& columns, std::optional<char> delimiter) {
  Layout layout =
      find_header(text, file, columns, delimiter ? std::string(1, *delimiter) : ",\t;|");
  check_header(layout, columns);
  Records& records = layout.records;
  const std::size_t width = records.width();
  std::vector<Row> rows;
  for (Cells cells; !(cells = records.next()).empty();) {
    // Files that were joined repeat their header.
    if (std::ranges::equal(cells, layout.header, {}, trimmed, trimmed)) continue;
    if (cells.size() > width || records.width() < layout.header.size()) {
      throw Error(records.place(), ": this row has ", records.width(), " cells and the header ",
                  layout.header.size(), ": ", listed(cells),
                  "; give it one for each column, and quote a cell that holds the delimiter");
    }
    cells.resize(width);
    Row& row = rows.emplace_back(Row{records.line()});
    for (const auto& position : layout.positions)
      row.cells.push_back(position ? std::optional(cells[*position]) : std::nullopt);
  }
  return rows;
}

}  // namespace trainyard::tables
