#include "../../common/texts/json.hpp"

#include "../row_options.hpp"

namespace trainyard {
namespace {

using simdjson::dom::element;
using texts::JsonRows;

// Null gives nothing. The outermost objects keep their JSON.
std::optional<Field> field_of(element value, bool has_fractions, bool is_outermost = true) {
  if (value.is_null()) return std::nullopt;
  if (value.is_string()) return Field(texts::text_of(value));
  if (value.is_bool()) return at::scalar_tensor(value.get_bool().value(), at::kBool);
  if (value.is_int64() && !has_fractions)
    return at::scalar_tensor(value.get_int64().value(), at::kLong);
  if (value.is_number()) return float_field(value.get_double().value());
  if (value.is_array()) {
    std::vector<Field> items;
    for (const element item : value.get_array())
      items.push_back(
          field_of(item, has_fractions, is_outermost).value_or(Field(std::vector<Field>())));
    return list_field(std::move(items));
  }
  Fields fields;
  for (const auto [key, item] : value.get_object()) {
    if (const auto field = field_of(item, false, false)) fields.set(key, *field);
  }
  if (!is_outermost) return Field(std::make_shared<NestedFields>(std::move(fields)));
  return exact_object(std::move(fields),
                      [json = simdjson::minify(value)] { return parse_json(json); });
}

bool holds_fraction(element value) {
  if (!value.is_array()) return value.is_number() && !value.is_int64();
  for (const element item : value.get_array()) {  // NOLINT(readability-use-anyofallof): no range.
    if (holds_fraction(item)) return true;
  }
  return false;
}

class Json final : public Dataset, public OwnColumns {
 public:
  struct Options : RowOptions {};

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "JSON Lines, or a JSON array of objects, held in memory. Each key becomes a field. Numbers "
        "are int64, or float32 if any in their column has a fraction.");
    RowOptions::describe(spec);
  }

  Json(Options options, Context& context) : options_(std::move(options)) {
    options_.attach(context);
    const Paths listed =
        list_files(options_.files, {{".jsonl", ".json", ".ndjson"}, true}, context);
    options_.track(context, listed, [this] { return image_files(); });
    for (const std::filesystem::path& path : listed) {
      const File& file = files_.emplace_back(path);
      for (const JsonRows::Row& row : file.json.rows()) rows_.push_back({row, &file});
    }
    survey(context);
  }

  std::int64_t size() const override { return std::ssize(rows_); }

  Fields get(std::int64_t index, Random& /*random*/) const override {
    const Row& row = rows_[index];
    Fields fields;
    try {
      JsonRows::visit_members(row, [&](std::string_view key, std::string_view json) {
        if (fields.find(key) != nullptr) throw Error("it has '", key, "' twice");
        if (json.empty() || !options_.wants(key)) return;
        if (const auto field = field_of(JsonRows::parse(key, json), fractional_.contains(key)))
          fields.set(key, *field);
      });
    } catch (const Error& error) {
      throw Error(place(row), ": ", error.what());
    }
    return options_.sample_of(std::move(fields), row.file->path, place(row));
  }

  // An export leaves a model's chat template as it is, if no row can have needed more of it.
  Value info() const override {
    const auto mentions_tools = [](const File& file) {
      return std::ranges::any_of(
          std::array{"\"tool", "\"function", "\"observation", "\"ipython"},
          [&](const char* word) { return strcasestr(file.json.text().c_str(), word) != nullptr; });
    };
    return Value::table({{"mentions_tools", std::ranges::any_of(files_, mentions_tools)}});
  }

  std::string fingerprint() const override {
    Digest digest;
    for (const Row& row : rows_) digest.add(row.json);
    return digest.hex();
  }

  void* query(std::string_view name) override {
    return name == OwnColumns::kInterface ? static_cast<OwnColumns*>(this) : nullptr;
  }
  Value own_columns(std::int64_t index) const override {
    Value cells = Value::table();
    JsonRows::visit_members(rows_[index], [&](std::string_view key, std::string_view json) {
      cells.set(key, json.empty() ? Value() : parse_json(json));
    });
    return cells;
  }

 private:
  struct File {
    explicit File(const std::filesystem::path& file)
        : path(file), json(texts::read_unpacked_text(file), file) {}
    std::filesystem::path path;
    JsonRows json;
  };
  struct Row : JsonRows::Row {
    const File* file;
  };

  static std::string place(const Row& row) {
    return c10::str(row.file->path.string(), ":", row.line);
  }

  // Malformed rows are bad samples when their turn comes, which may be hours away.
  void survey(const Context& context) {
    std::set<std::string, std::less<>> keys;
    std::vector<const Row*> malformed;
    for (const Row& row : rows_) {
      try {
        JsonRows::visit_members(row, [&](std::string_view key, std::string_view json) {
          if (!keys.contains(key)) keys.emplace(key);
          if (!json.empty() && options_.wants(key) && holds_fraction(JsonRows::parse(key, json)))
            fractional_.emplace(key);
        });
      } catch (const Error&) {
        malformed.push_back(&row);
      }
    }
    options_.log_unused(context, keys);
    if (malformed.empty()) return;
    context.log(Severity::warning,
                c10::str(malformed.size(), " of ", rows_.size(),
                         " rows are no JSON objects; the first is ", place(*malformed.front())));
  }

  std::vector<std::string> image_files() const {
    std::vector<std::string> paths;
    for (const Row& row : rows_) {
      std::map<std::string, Field, std::less<>> found;
      try {
        JsonRows::visit_members(row, [&](std::string_view key, std::string_view json) {
          if (json.empty() || std::ranges::count(options_.images, key) == 0) return;
          if (const auto field = field_of(JsonRows::parse(key, json), false))
            found.emplace(key, *field);
        });
      } catch (const Error&) {
        continue;
      }
      for (const std::string& column : options_.images) {
        if (found.contains(column))
          options_.add_image_files(found.at(column), row.file->path, paths);
      }
    }
    return paths;
  }

  Options options_;
  std::deque<File> files_;
  std::vector<Row> rows_;
  std::set<std::string, std::less<>> fractional_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, json, trainyard::Json)
