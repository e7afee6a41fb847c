// Lets a test see what the loader delivers.
#include <fstream>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

// For each input of each micro-batch: a JSON line, and then a tensor's bytes.
class Dump final : public Model {
 public:
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Writes its inputs to the file `dump`.").any_input();
  }

  Fields forward(const Fields& in) override {
    for (const auto& [name, field] : in) {
      if (field.is_list()) {
        file_ << to_json(Value::table({{"port", name}, {"text", field.list().front().text()}}))
              << '\n';
        continue;
      }
      const at::Tensor tensor = field.tensor().cpu().contiguous();
      file_ << to_json(Value::table(
                   {{"port", name},
                    {"dtype", dtype_name(tensor.scalar_type())},
                    {"shape", Value::list({tensor.sizes().begin(), tensor.sizes().end()})}}))
            << '\n';
      file_.write(static_cast<const char*>(tensor.data_ptr()),
                  static_cast<std::streamsize>(tensor.nbytes()));
    }
    return {};
  }

 private:
  std::ofstream file_{"dump", std::ios::binary};
};

// A model that costs nothing, for measuring the loader.
class Glance final : public ModuleModel {
 public:
  struct Options {
    std::int64_t classes = 0;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Classifies by one pixel.").input("image").output("logits");
    spec.option("classes", &Options::classes, "The number of logits.").fact("classes");
  }
  explicit Glance(Options options)
      : weight_(register_parameter("weight", at::zeros({options.classes}))) {}

  Fields forward(const Fields& in) override {
    const at::Tensor image = in.tensor("image");
    return {{"logits", image.reshape({image.size(0), -1}).narrow(1, 0, 1) * weight_}};
  }

 private:
  at::Tensor weight_;
};

class Window final : public Transform {
 public:
  struct Options {
    std::vector<std::int64_t> region;
    std::int64_t shrink = 1;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Decodes one region of a lazy image.").input("image").output("image");
    spec.option("region", &Options::region, "Top, left, height, width.").required().length(4);
    spec.option("shrink", &Options::shrink, "By how much it may be scaled down.");
  }
  explicit Window(Options options) : options_(std::move(options)) {}

  Fields apply(const Fields& in, Random& /*random*/) const override {
    const std::vector<std::int64_t>& r = options_.region;
    return {
        {"image", in.at("image").object().as<Image>()->decode(
                      {r[0], r[1], r[2], r[3]}, {r[2] / options_.shrink, r[3] / options_.shrink})}};
  }

 private:
  Options options_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(model, dump, trainyard::Dump)
TRAINYARD_EXPORT(transform, window, trainyard::Window)
TRAINYARD_EXPORT(model, glance, trainyard::Glance)
