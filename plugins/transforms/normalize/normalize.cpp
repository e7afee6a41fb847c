#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

class Normalize final : public Transform {
 public:
  struct Options {
    std::vector<double> mean{0};
    std::vector<double> std{1};
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Gives (x - mean) / std as float32, after scaling uint8 to [0, 1].");
    spec.input("image", "[C, ...]").output("image", "The same shape.");
    spec.option("mean", &Options::mean, "One for all channels, or one each.").min_length(1);
    spec.option("std", &Options::std, "One for all channels, or one each.").min_length(1).above(0);
  }

  explicit Normalize(Options options) : options_(std::move(options)) {}

  Fields apply(const Fields& in, Random& /*random*/) const override {
    const at::Tensor image = in.tensor("image");
    const std::int64_t channels = image.dim() > 0 ? image.size(0) : 1;
    for (const auto& [name, values] : {std::pair("mean", &options_.mean), {"std", &options_.std}}) {
      if (values->size() == 1 || std::ssize(*values) == channels) continue;
      throw Error("`", name, "` has ", values->size(), " values, but the picture is ",
                  image.sizes(), "; give one, or one per channel");
    }
    const at::Tensor out = at::empty(image.sizes(), at::kFloat);
    if (image.scalar_type() == at::kByte) {
      fill<std::uint8_t>(out, image.contiguous(), channels, 255);
    } else {
      fill<float>(out, image.to(at::kFloat).contiguous(), channels, 1);
    }
    return {{"image", out}};
  }

 private:
  // One pass, where ATen would take four and spend longer on dispatch than on a small picture.
  // It divides as torchvision does, to give the same bits.
  template <class T>
  void fill(const at::Tensor& out, const at::Tensor& image, std::int64_t channels,
            float range) const {
    const T* from = image.const_data_ptr<T>();
    auto* to = out.data_ptr<float>();
    for (std::int64_t c = 0; c < channels; ++c) {
      const auto mean = static_cast<float>(options_.mean[c % options_.mean.size()]);
      const auto spread = static_cast<float>(options_.std[c % options_.std.size()]);
      const std::int64_t plane = image.numel() / channels;
      for (std::int64_t i = c * plane; i < (c + 1) * plane; ++i)
        to[i] = (static_cast<float>(from[i]) / range - mean) / spread;
    }
  }

  Options options_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(transform, normalize, trainyard::Normalize)
