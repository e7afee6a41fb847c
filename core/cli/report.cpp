// `report`: packs runs' records and pictures into the page in report/, which does the rest.
#include <fstream>

#include "cli/commands.hpp"
#include "config/reader.hpp"
#include "store/run_folder.hpp"
#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard::cli {
namespace {

constexpr std::size_t kMostBytes = 256 << 20;  // Of one file that goes into a page.
constexpr std::size_t kMostShown = 12;         // Pictures or texts of one key.

std::string base64_of(const fs::path& file) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string bytes = read_bytes(file, kMostBytes);
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    std::uint32_t three = 0;
    for (std::size_t i = at; i < at + 3; ++i)
      three = three << 8 | (i < bytes.size() ? static_cast<std::uint8_t>(bytes[i]) : 0);
    for (std::size_t i = 0; i < 4; ++i)
      text += at + i <= bytes.size() ? kDigits[three >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

// Evenly spaced, with the first and the last.
Value few_of(const Value::List& all, const fs::path& folder) {
  Value few = Value::list();
  const std::size_t count = std::min(all.size(), kMostShown);
  for (std::size_t i = 1; i <= count; ++i) {
    Value item = all[count == 1 ? 0 : (i - 1) * (all.size() - 1) / (count - 1)];
    if (item["image"].is_text()) {
      const fs::path file = folder / kMediaFolder / fs::path(item["image"].as_text()).filename();
      if (!fs::is_regular_file(fs::symlink_status(file))) continue;
      item.set("image", base64_of(file));
    }
    few.edit_items().push_back(std::move(item));
  }
  return few;
}

Value read_run(const fs::path& folder, const std::string& name) {
  Faults faults;
  Value run =
      Value::table({{"name", name}, {"pipeline", read_toml(folder / "pipeline.toml", {}, faults)}});
  faults.raise();
  std::map<std::string, std::array<Value::List, 2>> curves;
  std::map<std::string, Value::List> media;
  std::ifstream file(folder / "metrics.jsonl");
  // A run that is still going may have written only a part of its last line.
  for (std::pair<std::string, int> line; std::getline(file, line.first) && !file.eof();) {
    Value record;
    try {
      ++line.second;
      record = parse_json(line.first);
      record["step"].as_integer();
    } catch (const Error& error) {
      throw Error(shown(folder / "metrics.jsonl"), ":", line.second, ": ", error.what(),
                  "; remove that line");
    }
    for (const auto& [key, value] : record.entries()) {
      if (value.is_text())
        media[key].push_back(Value::table({{"step", record["step"]}, {"text", value}}));
      if (value["image"].is_text())
        media[key].push_back(Value::table({{"step", record["step"]}, {"image", value["image"]}}));
      if (!value.is_number()) continue;
      curves[key][0].push_back(record["step"]);
      curves[key][1].push_back(value);
    }
  }
  Value::Table& entries = run.set("curves", Value::table()).edit_entries();
  for (auto& [key, lists] : curves)
    entries.emplace_back(key, Value::table({{"steps", Value::list(std::move(lists[0]))},
                                            {"values", Value::list(std::move(lists[1]))}}));
  Value& shown_media = run.set("media", Value::table());
  for (const auto& [key, items] : media) shown_media.set(key, few_of(items, folder));
  return run;
}

void write_report(const std::vector<fs::path>& folders, const fs::path& out) {
  Value runs = Value::list();
  for (const fs::path& folder : folders) {
    const bool is_unique = std::ranges::count(folders, folder.filename(), &fs::path::filename) == 1;
    runs.edit_items().push_back(
        read_run(folder, is_unique ? folder.filename().string() : shown(folder)));
  }
  std::string data;
  for (const char c : to_json(runs))
    c == '<' ? data += "\\u003c" : data += c;  // No text can end its element.

  const fs::path charts = installation_path() / "lib/trainyard/plotly.min.js.gz";
  if (!fs::exists(charts))
    throw Error("this build lacks plotly.js; install the package plotly, and build again");
  const fs::path parts = installation_path() / "share/trainyard/report";
  std::string page = read_bytes(parts / "page.html", kMostBytes);
  // The runs come last, so that nothing is looked for in them.
  for (const auto& [mark, text] :
       {std::pair<std::string, std::string>("@STYLE@", read_bytes(parts / "style.css", kMostBytes)),
        {"@SCRIPT@", read_bytes(parts / "report.js", kMostBytes)},
        {"@CHARTS@", base64_of(charts)},
        {"@RUNS@", data}})
    page.replace(page.find(mark), mark.size(), text);
  make_folder(out.parent_path());
  replace_file(out, page);
}

// A run, or those in a sweep's folder.
std::set<fs::path> runs_at(const std::string& input) {
  if (const auto run = RunAddress::parse(input)) return {fs::canonical(run->folder)};
  std::set<fs::path> runs;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(absolute_path(input), ignored)) {
    if (const auto run = RunAddress::parse(entry.path())) runs.insert(fs::canonical(run->folder));
  }
  if (runs.empty() && input.ends_with(".html"))
    throw UsageError(fmt::format("{0} is no run folder; to write to it, say --out {0}", input));
  if (runs.empty()) Arguments{{input}}.need_run();
  return runs;
}

}  // namespace

int report(const Arguments& arguments) {
  std::vector<fs::path> folders;
  for (const std::string& input : arguments.inputs) {
    for (const fs::path& run : runs_at(input)) {
      if (std::ranges::count(folders, run) == 0) folders.push_back(run);
    }
  }
  const fs::path out = absolute_path(arguments.out.empty() ? "report.html" : arguments.out);
  if (fs::is_directory(out)) throw UsageError(shown(out) + " is a folder; name the file to write");
  write_report(folders, out);
  print(shown(out) + "\n");
  return 0;
}

void leave_report(const fs::path& run) {
  try {
    write_report({fs::canonical(run)}, fs::absolute(run / "report.html"));
  } catch (const std::exception& error) {
    warn("the run has no report.html: " + message_of(error));
  }
}

}  // namespace trainyard::cli
