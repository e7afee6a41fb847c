#include <trainyard/trainyard.hpp>

class MyStage final : public trainyard::Transform {
 public:
  struct Options {
    double deviation = 0.1;
  };

  static void describe(trainyard::Spec<Options>& spec) {
    spec.doc("Adds Gaussian noise.");
    spec.input("image", "float32, of any shape.").output("image");
    spec.option("deviation", &Options::deviation, "Of the noise.").at_least(0);
    spec.example("inputs.image.normal = [1, 8, 8]");
  }

  explicit MyStage(Options options) : options_(options) {}

  // Several threads call this at once. Draw only from `random`, and leave the input as it is.
  trainyard::Fields apply(const trainyard::Fields& in, trainyard::Random& random) const override {
    const at::Tensor image = in.tensor("image");
    if (!image.is_floating_point())
      throw trainyard::Error("expected floats, got ", in.summary(), "; put `normalize` first");
    return {{"image", image + options_.deviation * random.normal(image.sizes())}};
  }

 private:
  Options options_;
};

TRAINYARD_EXPORT(transform, my_stage, MyStage)
