#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

class Flip final : public Transform {
 public:
  struct Options {
    double p = 0.5;
    std::string direction = "horizontal";
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Mirrors a picture at random.");
    spec.input("image", "[..., H, W]").output("image", "The same shape.");
    spec.option("p", &Options::p, "The chance of a flip.").at_least(0).at_most(1);
    spec.option("direction", &Options::direction, "Horizontal swaps left and right.")
        .one_of({"horizontal", "vertical"});
  }

  explicit Flip(const Options& options)
      : p_(options.p), axis_(options.direction == "horizontal" ? -1 : -2) {}

  Fields apply(const Fields& in, Random& random) const override {
    const at::Tensor image = in.tensor("image");
    if (image.dim() < 2) throw Error("expected a picture of [..., H, W], got ", image.sizes());
    return {{"image", random.chance(p_) ? image.flip(axis_) : image}};
  }

 private:
  double p_;
  std::int64_t axis_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(transform, flip, trainyard::Flip)
