#include "../../common/tables/table.hpp"

#include <charconv>

#include <trainyard/inputs.hpp>

#include "../../common/pictures/picture.hpp"
#include "../classes.hpp"

namespace trainyard {
namespace {

namespace fs = std::filesystem;

enum Cell : std::uint8_t { kImage, kLabel, kText };

std::optional<double> number_in(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() && std::isfinite(number) ? std::optional(number)
                                                                            : std::nullopt;
}

class Table final : public Dataset {
 public:
  struct Options : pictures::Decoding, ClassOptions {
    fs::path path;
    std::optional<fs::path> root;
    std::optional<std::string> image;
    std::optional<std::string> label;
    std::optional<std::string> text;
    std::string labels = "auto";
    std::optional<std::string> delimiter;
    std::string encoding = "UTF-8";
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("A CSV, TSV or JSON Lines file of pictures' paths, labels and text.");
    spec.option("path", &Options::path, "The file. CSV and TSV need a header.").required();
    spec.option("root", &Options::root,
                "Where relative paths start. By default the file's folder.");
    for (const auto& [name, member] : kColumns) {
      spec.option(name, member,
                  c10::str("The column for this field. By default '", name,
                           "', if there is one; \"\" for none."));
    }
    spec.option("labels", &Options::labels,
                "Classes' names, classes' numbers from 0, or values to predict. auto takes whole "
                "numbers as numbers, and words as names.")
        .one_of({"auto", "names", "numbers", "values"});
    spec.option("delimiter", &Options::delimiter, "By default a comma, tab, semicolon or bar.");
    spec.option("encoding", &Options::encoding,
                "Of a file without a byte-order mark, such as CP1252.");
    ClassOptions::describe(spec);
    pictures::Decoding::describe(spec);
    spec.output("label", "int64 for a class, float32 for a value.")
        .output("text", "Text, without the space around it.");
    spec.output("place", "Text: the file and line.");
    spec.check([](const Options& options) {
      if (options.delimiter && options.delimiter->size() != 1)
        throw OptionError("delimiter", R"(expected one character; a tab is "\t")");
    });
  }

  Table(Options options, Context& context)
      : options_(std::move(options)), classes_(options_, context) {
    if (!exists(options_.path) || is_directory(options_.path))
      throw OptionError("path", options_.path.string(),
                        " is no file; name a CSV, TSV or JSON Lines file");
    options_.root = options_.root.value_or(options_.path.parent_path());
    std::vector<tables::Column> columns;
    for (const auto& [name, member] : kColumns) {
      const std::optional<std::string>& given = options_.*member;
      columns.push_back(given == "" ? tables::Column{"\n", false}
                                    : tables::Column{given.value_or(name), given.has_value()});
    }
    rows_ = tables::read_table(
        options_.path, columns,
        {options_.delimiter ? std::optional(options_.delimiter->front()) : std::nullopt,
         options_.encoding});
    if (std::ranges::none_of(rows_.front().cells,
                             [](const auto& cell) { return cell.has_value(); })) {
      throw OptionError("path", place(rows_.front()),
                        " has no 'image', 'label' or 'text'; name its keys in the options");
    }
    if (rows_.front().cells[kLabel]) read_labels();
    track_files(context, "root", options_.path, options_.root->string() + fingerprint(), [this] {
      std::vector<std::string> paths;
      for (const tables::Row& row : rows_) {
        if (row.cells[kImage] && !tables::trimmed(*row.cells[kImage]).empty())
          paths.push_back(file_of(row));
      }
      return paths;
    });
  }

  std::int64_t size() const override { return std::ssize(rows_); }

  Fields get(std::int64_t index, Random& /*random*/) const override {
    const tables::Row& row = rows_[index];
    Fields sample;
    try {
      if (row.cells[kImage]) sample = pictures::read_sample(file_of(row), options_);
    } catch (const Error& error) {
      throw Error(place(row), ": ", error.what());
    }
    if (row.cells[kLabel])
      sample.set("label", at::scalar_tensor(labels_[index],
                                            options_.labels == "values" ? at::kFloat : at::kLong));
    if (row.cells[kText]) sample.set("text", std::string(tables::trimmed(*row.cells[kText])));
    sample.set("place", place(row));
    return sample;
  }

  Value info() const override {
    if (options_.labels != "numbers" || labels_.empty() || classes_.has_names())
      return classes_.facts();
    return Value::table({{"classes", static_cast<std::int64_t>(std::ranges::max(labels_)) + 1}});
  }

  std::string fingerprint() const override {
    Digest digest;
    for (const tables::Row& row : rows_) {
      for (const Cell cell : {kImage, kText}) digest.add(row.cells[cell].value_or("")).add("", 1);
    }
    return digest.add(labels_.data(), labels_.size() * sizeof(double)).hex();
  }

 private:
  static constexpr std::array<std::pair<const char*, std::optional<std::string> Options::*>, 3>
      kColumns{{{"image", &Options::image}, {"label", &Options::label}, {"text", &Options::text}}};

  std::string place(const tables::Row& row) const {
    return c10::str(options_.path.string(), ":", row.line);
  }
  static std::string label_of(const tables::Row& row) {
    return std::string(tables::trimmed(*row.cells[kLabel]));
  }

  fs::path file_of(const tables::Row& row) const {
    std::string path(tables::trimmed(*row.cells[kImage]));
    if (path.empty()) throw Error("the path of its picture is empty");
    // As Windows writes it, unless the backslash is really part of a name.
    if (path.find('\\') != std::string::npos && !exists(*options_.root / path))
      std::ranges::replace(path, '\\', '/');
    return *options_.root / path;
  }

  // A word among numbers is likelier a slip, such as N/A, than a class.
  std::string guess_labels() const {
    const auto is_number = [](const tables::Row& row) {
      std::string label = label_of(row);
      std::ranges::replace(label, ',', '.');
      return number_in(label).has_value();
    };
    if (classes_.has_names()) return "names";
    return 2 * std::ranges::count_if(rows_, is_number) > std::ssize(rows_) ? "numbers" : "names";
  }

  void read_labels() {
    if (options_.labels == "auto") options_.labels = guess_labels();
    std::set<std::string> names;
    for (const tables::Row& row : rows_) {
      const std::string label = label_of(row);
      if (label.empty())
        throw Error(place(row),
                    ": the label is empty; fill it in, or set label = \"\" to read none");
      if (options_.labels == "names") names.insert(label);
    }
    classes_.offer({names.begin(), names.end()});
    for (const tables::Row& row : rows_) {
      const std::string label = label_of(row);
      const std::optional<double> number =
          options_.labels == "names" ? static_cast<double>(classes_.number_of(label, place(row)))
                                     : number_in(label);
      if (options_.labels == "values" && !number)
        throw Error(place(row), ": the label '", label,
                    "' is no number; write it with a decimal point, and nothing between thousands");
      if (options_.labels == "numbers" &&
          (!number || *number < 0 || *number > 1e8 || *number != std::floor(*number))) {
        throw Error(place(row), ": the label '", label,
                    "' is no class number; mend it, or set labels = \"names\" or \"values\"");
      }
      labels_.push_back(*number);
    }
  }

  Options options_;
  Classes classes_;
  std::vector<tables::Row> rows_;
  std::vector<double> labels_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, table, trainyard::Table)
