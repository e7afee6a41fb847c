#include <trainyard/inputs.hpp>

#include "../../common/pictures/picture.hpp"
#include "../classes.hpp"
#include "file_index.hpp"

namespace trainyard {
namespace {

class ImageFolder final : public Dataset, public Places {
 public:
  struct Options : pictures::Decoding, ClassOptions {
    std::filesystem::path root;
    bool labels = true;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("JPEG, PNG and WebP files, in a folder for each class.");
    spec.option("root", &Options::root, "The folder that holds the classes' folders.").required();
    spec.option("labels", &Options::labels,
                "False takes every picture below `root`, without a class.");
    ClassOptions::describe(spec);
    pictures::Decoding::describe(spec);
    spec.output("label", "int64: the number of its class.");
  }

  ImageFolder(Options options, Context& context)
      : options_(checked(std::move(options))),
        classes_(options_, context),
        index_(options_.root, context) {
    if (const auto& strays = index_.strays(); !strays.empty()) {
      context.log(Severity::info,
                  c10::str("left out ", strays.size(), " files that are no pictures, such as ",
                           strays.front()));
    }
    if (index_.pictures().empty())
      throw OptionError("root", "there is no picture below ", options_.root.string());
    if (options_.labels) {
      assign_labels(context);
    } else {
      files_ = index_.pictures();
    }
    Digest names;
    for (const std::string_view file : files_) names.add(file.data(), file.size() + 1);
    names_ = names.hex();
    track_files(context, "root", canonical(options_.root), names_, [this] {
      const std::string folder = options_.root / "";
      std::vector<std::string> paths;
      paths.reserve(files_.size());
      for (const std::string_view file : files_) paths.push_back(folder + std::string(file));
      return paths;
    });
  }

  std::int64_t size() const override { return std::ssize(files_); }

  Fields get(std::int64_t index, Random& /*random*/) const override {
    Fields sample = pictures::read_sample(options_.root / files_[index], options_);
    if (options_.labels) sample.set("label", at::scalar_tensor(labels_[index], at::kLong));
    return sample;
  }

  Value info() const override { return classes_.facts(); }

  void* query(std::string_view name) override {
    return name == Places::kInterface ? static_cast<Places*>(this) : nullptr;
  }
  std::string place(std::int64_t index, Random& /*random*/) const override {
    return options_.root / files_[index];
  }

  std::string fingerprint() const override { return names_; }

 private:
  static Options checked(Options options) {
    if (is_directory(options.root)) return options;
    throw OptionError("root", options.root.string(),
                      exists(options.root) ? " is not a folder" : " does not exist",
                      "; name a folder with a folder of pictures for each class");
  }

  static std::string_view class_of(std::string_view path) {
    return path.substr(0, path.find('/') + 1);
  }

  void assign_labels(const Context& context) {
    std::vector<std::pair<std::string, std::size_t>> runs;  // A class, and where its files end.
    std::vector<std::string_view> loose;
    files_.reserve(index_.pictures().size());
    labels_.reserve(index_.pictures().size());
    for (const std::string_view file : index_.pictures()) {
      const std::string_view folder = class_of(file);
      (folder.empty() ? loose : files_).push_back(file);
      if (folder.empty()) continue;
      const std::string_view name = folder.substr(0, folder.size() - 1);
      if (runs.empty() || runs.back().first != name) runs.emplace_back(name, 0);
      runs.back().second = files_.size();
    }
    if (runs.empty())
      throw OptionError("root", options_.root.string(),
                        " has pictures, but no folder for each class; sort them into folders, or "
                        "set labels = false");
    if (!loose.empty())
      context.log(Severity::warning,
                  c10::str("left out ", loose.size(),
                           " pictures that are in no class's folder, such as ", loose.front()));

    std::set<std::string> names;
    for (const auto& run : runs) names.insert(run.first);
    if (names.contains("train") && (names.contains("val") || names.contains("test")) &&
        !options_.class_names) {
      throw OptionError("root", options_.root.string(),
                        " holds splits, not classes; name its folder train, or list them in "
                        "`class_names` if they are classes");
    }
    for (const std::string_view folder : index_.folders()) {
      if (folder.empty() || folder != class_of(folder) ||
          names.contains(std::string(folder.substr(0, folder.size() - 1))))
        continue;
      context.log(Severity::warning, c10::str(folder, " holds no picture, and so makes no class"));
    }
    classes_.offer({names.begin(), names.end()});
    for (const auto& [name, end] : runs)
      labels_.resize(end, classes_.number_of(name, options_.root / name));
  }

  Options options_;
  Classes classes_;
  FileIndex index_;
  std::vector<std::string_view> files_;
  std::vector<std::int64_t> labels_;
  std::string names_;  // Their digest.
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, image_folder, trainyard::ImageFolder)
