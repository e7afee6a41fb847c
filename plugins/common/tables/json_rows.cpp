// JSON and JSON Lines. Arrow's reader takes no arrays of rows, and no column of mixed types.
#include "../texts/json.hpp"
#include "formats.hpp"

namespace trainyard::tables {
namespace {

class Collector {
 public:
  Collector(const Request& request, texts::Spool& spool) : request_(request), spool_(spool) {}

  void add(std::string_view key, std::string_view json) {
    auto known = writers_.find(key);
    if (known == writers_.end()) known = writers_.emplace(key, column_for(std::string(key))).first;
    if (known->second < 0) return;
    CellWriter& writer = all_[known->second];
    if (writer.size() > table.size()) throw Error("it has '", key, "' twice");
    while (writer.size() < table.size()) writer.add("");
    const bool is_string = json.starts_with('"');
    table.columns[known->second].is_literal &= !is_string;
    writer.add(is_string ? texts::parse_member(key, json).get_string().value() : json);
  }

  void finish() {
    for (CellWriter& writer : all_) {
      while (writer.size() < table.size()) writer.add("");
      writer.flush();
    }
  }

  Table table;

 private:
  int column_for(const std::string& key) {
    // Some rows may spell a key in another letter case than the others do.
    const Cells* same = table.find(key);
    for (int i = 0; i < std::ssize(all_); ++i) {
      if (&table.columns[i] == same && all_[i].size() <= table.size()) return i;
    }
    if (same == nullptr) table.headings.push_back(key);
    if (count_named({key}, request_) == 0 && !(request_.also && request_.also(key))) return -1;
    all_.emplace_back(table.columns.emplace_back(key), spool_);
    table.columns.back().is_literal = true;
    return static_cast<int>(all_.size()) - 1;
  }

  const Request& request_;
  texts::Spool& spool_;
  std::map<std::string, int, std::less<>> writers_;
  std::vector<CellWriter> all_;
};

}  // namespace

Table parse_json_rows(std::string_view text, const std::string& file, const Request& request,
                      texts::Spool& spool) {
  constexpr std::size_t kPieceBytes = 1 << 20;
  Collector collector(request, spool);
  bool has_scalar = false;
  texts::RowFinder finder(file, [&](const texts::RowFinder::Row& row) {
    try {
      texts::visit_members(row.json, [&](std::string_view key, std::string_view value) {
        has_scalar |= !value.starts_with('[') && !value.starts_with('{');
        collector.add(key, value);
      });
    } catch (const Error& error) {
      throw Error(file, ":", row.line, ": ", error.what());
    }
    collector.table.lines.push_back(row.line);
  });
  TextDecoder checker(file, "UTF-8", /*checks_utf8=*/true);
  for (std::size_t at = 0; at < text.size(); at += kPieceBytes)
    finder.add(checker.add(std::string(text.substr(at, kPieceBytes))));
  checker.finish();
  finder.finish();
  if (collector.table.size() == 1 && !has_scalar && !finder.is_array()) {
    throw Error(file,
                " holds one object of columns or of other parts, and no rows; write an object for "
                "each row, as pandas does with orient=\"records\"");
  }
  collector.finish();
  choose_columns(collector.table.headings, request, file);
  return std::move(collector.table);
}

}  // namespace trainyard::tables
