#include "../../common/tables/json.hpp"

#include "../../common/tables/table.hpp"
#include "../rows.hpp"

namespace trainyard {
namespace {

using simdjson::dom::element;

// Null gives nothing. The outermost objects keep their JSON.
std::optional<Field> field_of(element value, bool is_outermost = true) {
  if (value.is_null()) return std::nullopt;
  if (value.is_string()) return Field(tables::text_of(value));
  if (value.is_bool()) return at::scalar_tensor(value.get_bool().value(), at::kBool);
  if (value.is_int64()) return at::scalar_tensor(value.get_int64().value(), at::kLong);
  if (value.is_number()) return at::scalar_tensor(value.get_double().value(), at::kFloat);
  if (value.is_array()) {
    std::vector<Field> items;
    for (const element item : value.get_array())
      items.push_back(field_of(item, is_outermost).value_or(Field(std::vector<Field>())));
    return list_field(std::move(items));
  }
  Fields fields;
  for (const auto [key, item] : value.get_object()) {
    if (const auto field = field_of(item, false)) fields.set(key, *field);
  }
  if (!is_outermost) return Field(std::make_shared<NestedFields>(std::move(fields)));
  return exact_object(std::move(fields),
                      [json = simdjson::minify(value)] { return parse_json(json); });
}

class JsonRows final : public Dataset {
 public:
  struct Options : RowOptions {};

  static void describe(Spec<Options>& spec) {
    spec.doc("JSON Lines, or a JSON array of objects, held in memory. Each key becomes a field.");
    RowOptions::describe(spec);
  }

  JsonRows(Options options, Context& context) : options_(std::move(options)) {
    const auto listed = list_files(options_.files, {".jsonl", ".json", ".ndjson"});
    options_.track(context, listed, [this] { return image_files(); });
    for (const std::filesystem::path& path : listed) {
      File& file = files_.emplace_back(File{path, read_text(path, tables::kMaxBytes)});
      file.text.reserve(file.text.size() + simdjson::SIMDJSON_PADDING);
      tables::trimmed(file.text).starts_with('[') ? index_array(file) : index_lines(file);
    }
    // They are bad samples when their turn comes, which may be hours away.
    simdjson::dom::parser parser;
    std::vector<const Row*> malformed;
    for (const Row& row : rows_) {
      if (parser.parse(row.json.data(), row.json.size(), false).get_object().error() !=
          simdjson::SUCCESS)
        malformed.push_back(&row);
    }
    if (!malformed.empty())
      context.log(Severity::warning,
                  c10::str(malformed.size(), " of ", rows_.size(),
                           " rows are no JSON objects; the first is ", place(*malformed.front())));
  }

  std::int64_t size() const override { return std::ssize(rows_); }

  Fields get(std::int64_t index, Random& /*random*/) const override {
    const Row& row = rows_[index];
    simdjson::dom::parser parser;
    simdjson::dom::object object;
    if (const auto error = parser.parse(row.json.data(), row.json.size(), false).get(object)) {
      throw Error(place(row), ": this is no JSON object (", simdjson::error_message(error),
                  "); write one object on each line, or an array of them");
    }
    Fields fields;
    for (const auto [key, value] : object) {
      if (fields.find(key) != nullptr) throw Error(place(row), ": it has '", key, "' twice");
      if (const auto field = options_.wants(key) ? field_of(value) : std::nullopt)
        fields.set(key, *field);
    }
    return options_.sample_of(std::move(fields), row.file->path, place(row));
  }

  // An export leaves a model's chat template as it is, if no row can have needed more of it.
  Value info() const override {
    const auto mentions_tools = [](const File& file) {
      return std::ranges::any_of(
          std::array{"\"tool", "\"function", "\"observation", "\"ipython"},
          [&](const char* word) { return strcasestr(file.text.c_str(), word) != nullptr; });
    };
    return Value::table({{"mentions_tools", std::ranges::any_of(files_, mentions_tools)}});
  }

  std::string fingerprint() const override {
    Digest digest;
    for (const Row& row : rows_) digest.add(row.json);
    return digest.hex();
  }

 private:
  struct File {
    std::filesystem::path path;
    std::string text;
  };
  struct Row {
    const File* file;
    std::string_view json;
    std::int64_t line;
  };

  static std::string place(const Row& row) {
    return c10::str(row.file->path.string(), ":", row.line);
  }

  std::vector<std::string> image_files() const {
    std::vector<std::string> paths;
    simdjson::dom::parser parser;
    for (const Row& row : rows_) {
      auto parsed = parser.parse(row.json.data(), row.json.size(), false);
      for (const std::string& column : options_.images) {
        element value;
        if (parsed[column].get(value) != simdjson::SUCCESS) continue;
        if (const auto field = field_of(value))
          options_.add_image_files(*field, row.file->path, paths);
      }
    }
    return paths;
  }

  void index_lines(const File& file) {
    tables::for_each_line(file.text, [&](std::string_view json, std::int64_t line) {
      rows_.push_back({&file, json, line});
    });
  }

  void index_array(const File& file) {
    const char* counted = std::string_view(file.text).begin();
    std::int64_t line = 1;
    try {
      simdjson::ondemand::parser parser;
      simdjson::ondemand::document document =
          parser.iterate(file.text.data(), file.text.size(), file.text.capacity());
      for (auto item : document.get_array()) {
        const std::string_view json = tables::trimmed(item.raw_json().value());
        line += std::count(counted, json.begin(), '\n');
        counted = json.begin();
        rows_.push_back({&file, json, line});
      }
      if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
    } catch (const simdjson::simdjson_error& error) {
      throw Error(file.path.string(), ": the array is broken after line ", line, ": ",
                  error.what());
    }
  }

  Options options_;
  std::deque<File> files_;
  std::vector<Row> rows_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, json, trainyard::JsonRows)
