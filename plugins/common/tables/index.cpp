// A table is parsed into a spool, which the cache keeps if the files are large. The spool holds the
// cells, the rows' lines, and all else as its footer.
#include "formats.hpp"

namespace trainyard::tables {
namespace {

Value list_of(const Names& names) { return Value::list({names.begin(), names.end()}); }

// Headings and warnings may quote bytes that are no UTF-8, which JSON would not keep.
Value spooled_texts(const Names& names, texts::Spool& spool) {
  Value::List places;
  for (const std::string& name : names)
    places.push_back(Value::list({spool.add(name), name.size()}));
  return Value::list(std::move(places));
}

Names texts_at(const Value& places, const texts::Spooled& spooled) {
  Names names;
  for (const Value& place : places.items())
    names.emplace_back(
        spooled.bytes.substr(place.items()[0].as_integer(), place.items()[1].as_integer()));
  return names;
}

std::string answers_to(const Names& headings, const Request& request) {
  std::string answers;
  for (const std::string& heading : headings) answers += request.also(heading) ? 'y' : 'n';
  return answers;
}

void write_index(const std::vector<std::filesystem::path>& files, const Request& request,
                 const Dialect& dialect, texts::Spool& spool) {
  std::set<std::string> seen;
  Request watched = request;
  if (request.also)
    watched.also = [&](const std::string& heading) {
      return request.also(*seen.insert(heading).first);
    };
  const Table table = parse_files(files, watched, dialect, spool);
  const Names asked(seen.begin(), seen.end());
  Names names;
  Value::List columns, ends;
  for (const Cells& cells : table.columns) {
    names.push_back(cells.name);
    columns.push_back(cells.save(spool));
  }
  for (const Table::File& file : table.files)
    ends.push_back(Value::list({file.end, file.has_lines}));
  spool.add_footer(to_json(Value::table({{"names", spooled_texts(names, spool)},
                                         {"columns", Value::list(columns)},
                                         {"headings", spooled_texts(table.headings, spool)},
                                         {"warnings", spooled_texts(table.warnings, spool)},
                                         {"delimiter", static_cast<int>(table.delimiter)},
                                         {"blank_rows", table.blank_rows},
                                         {"files", Value::list(ends)},
                                         {"lines", spool.add_numbers<std::int64_t>(table.lines)},
                                         {"asked", spooled_texts(asked, spool)},
                                         {"answers", answers_to(asked, request)}})));
}

Table load(const std::vector<std::filesystem::path>& files, const Value& footer,
           const texts::Spooled& spooled) {
  Table table{.headings = texts_at(footer["headings"], spooled),
              .delimiter = static_cast<char>(footer["delimiter"].as_integer()),
              .warnings = texts_at(footer["warnings"], spooled),
              .blank_rows = footer["blank_rows"].as_integer(),
              .spooled = spooled};
  for (const std::string& name : texts_at(footer["names"], spooled))
    table.columns.push_back(
        Cells::load(name, footer["columns"].items()[table.columns.size()], spooled));
  for (const Value& file : footer["files"].items())
    table.files.push_back(
        {files[table.files.size()], file.items()[0].as_integer(), file.items()[1] == true});
  const auto* lines =
      reinterpret_cast<const std::int64_t*>(&spooled.bytes[footer["lines"].as_integer()]);
  table.lines.assign(lines, lines + table.files.back().end);
  return table;
}

}  // namespace

Table read_table(const std::vector<std::filesystem::path>& files, const Request& request,
                 const Dialect& dialect) {
  std::string key =
      to_json(Value::list({"table/1", list_of({files.begin(), files.end()}),
                           list_of(request.needed), list_of(request.optional), request.lines,
                           request.also != nullptr, dialect.delimiter.value_or(""),
                           dialect.encoding, list_of(dialect.header), dialect.drop_total}));
  // Which columns `also` chooses is known only from the headings, which an index has.
  while (true) {
    const texts::Spooled spooled = texts::spool_index(
        files, key, [&](texts::Spool& spool) { write_index(files, request, dialect, spool); });
    const Value footer = parse_json(texts::footer_of(spooled));
    const std::string answers = answers_to(texts_at(footer["asked"], spooled), request);
    if (footer["answers"] == answers) return load(files, footer, spooled);
    key += " " + answers;
  }
}

}  // namespace trainyard::tables
