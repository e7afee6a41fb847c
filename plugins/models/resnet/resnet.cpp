#include "../../common/families/images.hpp"
#include "encoder.hpp"

namespace trainyard::resnet {
namespace {

class ResNet final : public families::Model {
 public:
  using Options = resnet::Options;
  static void describe(Spec<Options>& spec) { resnet::describe(spec); }

  static Configured configure(const Value& given, ModelSource& source) {
    const families::Reading reading(kind(), given, source);
    Value sides =
        given["image_size"].is_none() ? reading.options["image_size"] : given["image_size"];
    if (sides.is_none()) sides = families::published_sides(source);
    return families::with_image_facts(
        reading, source,
        families::classifier_facts(sides.is_none() ? Value(224) : sides, "fc", 1e-3));
  }

  ResNet(const Options& options, Context& context)
      : Model(kind(), options.family, context, {}), encoder_(*this, options, context) {
    heads_ = Value::list({"classifier.*", "fc.*"});
    if (options.classes > 0)
      head_ = register_module("fc", std::make_shared<layers::Linear>(encoder_.widths().back(),
                                                                     options.classes, true, 0.01));
  }

  Fields forward(const Fields& in) override {
    Fields out{{"features", encoder_.forward(in, /*keeps_stem=*/false).back().mean({2, 3})}};
    if (head_) out.set("logits", head_->forward(out.tensor("features")));
    return out;
  }

 private:
  void add_files(Folder& folder, const Request& request, const families::Family& family,
                 Value& config) override {
    families::add_preprocessing(folder, request, family, {encoder_.channels(), 0, 0}, config,
                                context());
  }

  Encoder encoder_;
  std::shared_ptr<layers::Linear> head_;
};

}  // namespace
}  // namespace trainyard::resnet

TRAINYARD_EXPORT(model, resnet, trainyard::resnet::ResNet)
