#include <torch/nn/modules/conv.h>

#include <trainyard/layers/basic.hpp>

#include "../../common/coders/coders.hpp"
#include "../pictures.hpp"

namespace trainyard::vq {
namespace {

using coders::Coder;

at::Tensor unit(const at::Tensor& vectors) {
  const at::Tensor exact = vectors.to(at::kFloat);
  return exact / at::linalg_vector_norm(exact, 2, -1, true).clamp_min(1e-12);
}

class Vq final : public ModuleModel {
 public:
  struct Options : coders::Shape {
    std::int64_t codes = 16384;
    std::int64_t code_width = 8;
    bool reconstruct = false;
    double commitment = 0.25;
  };

  static void describe(Spec<Options>& spec) {
    using O = Options;
    spec.doc("Turns pictures into a grid of codes and back, as Janus's VQ model does.");
    spec.input("image", "[N, channels, H, W], floating point. N may be 0.");
    spec.output("codes", "int64 [N * rows * columns]: each picture's, row by row.");
    spec.output("image", "With `reconstruct`: what the decoder makes of them.");
    spec.output("quantization",
                "With `reconstruct`: the codebook's and the commitment term, for the loss `mean`.");
    spec.method("decode", "From `codes` of [N, rows, columns] to `image`.");
    O::describe_sizes(spec);
    spec.option("latent_width", &O::latent_width, "Of the encoder's output.").at_least(1);
    spec.option("codes", &O::codes, "The codebook's size.").at_least(1);
    spec.option("code_width", &O::code_width,
                "Of its vectors, which count only by their direction.")
        .at_least(1);
    spec.option("reconstruct", &O::reconstruct, "Also decode, to train the model itself.");
    spec.option("commitment", &O::commitment, "How strongly the encoder is drawn to its codes.")
        .at_least(0);
    spec.example(
        "options = { channels = 1, widths = [4, 4], blocks = 1, groups = 2, latent_width = 4, "
        "codes = 9 }\n"
        "inputs.image.normal = [2, 1, 4, 4]");
  }

  explicit Vq(const Options& o)
      : options_(o),
        encoder_(layers::add<Coder>(*this, "encoder", o, Coder::Direction::encodes)),
        decoder_(layers::add<Coder>(*this, "decoder", o, Coder::Direction::decodes)),
        codebook_(layers::add<Module>(*this, "quantize.embedding")
                      ->register_parameter("weight", unit(at::randn({o.codes, o.code_width})))),
        narrow_(layers::add<torch::nn::Conv2dImpl>(*this, "quant_conv", o.latent_width,
                                                   o.code_width, 1)),
        widen_(layers::add<torch::nn::Conv2dImpl>(*this, "post_quant_conv", o.code_width,
                                                  o.latent_width, 1)) {}

  Fields forward(const Fields& in) override {
    const at::Tensor image = floating_pictures(in);
    if (image.numel() == 0 && !options_.reconstruct)
      return {{"codes", image.new_empty({0}, at::kLong)}};
    options_.check(image);
    const at::Tensor wanted =
        unit(narrow_->forward(encoder_->forward(image)).permute({0, 2, 3, 1}));
    const at::Tensor book = unit(codebook_);
    const at::Tensor codes = nearest(wanted.detach().flatten(0, 2), book.detach());
    if (!options_.reconstruct) return {{"codes", codes}};

    const at::Tensor found = at::embedding(book, codes).view(wanted.sizes());
    const at::Tensor terms = (found - wanted.detach()).square() +
                             options_.commitment * (found.detach() - wanted).square();
    // The gradient passes straight through the choice.
    return {{"codes", codes},
            {"image", decode(wanted + (found - wanted).detach())},
            {"quantization", terms}};
  }

  Fields call(const std::string& /*method*/, const Fields& in) override {
    const at::Tensor codes = in.tensor("codes").to(codebook_.device());
    if (codes.dim() != 3 || codes.is_floating_point() ||
        ((codes < 0) | (codes >= options_.codes)).any().item<bool>())
      throw Error("expected codes of [N, rows, columns], from 0 to ", options_.codes - 1);
    return {{"image", decode(at::embedding(unit(codebook_), codes))}};
  }

 private:
  // In 16 bits, neighbouring codes would tie.
  static at::Tensor nearest(const at::Tensor& vectors, const at::Tensor& book) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Tensors codes;
    for (const at::Tensor& some : vectors.split(1024)) codes.push_back(some.mm(book.t()).argmax(1));
    return at::cat(codes);
  }

  at::Tensor decode(const at::Tensor& vectors) const {
    return decoder_->forward(widen_->forward(vectors.permute({0, 3, 1, 2})));
  }

  Options options_;
  std::shared_ptr<Coder> encoder_;
  std::shared_ptr<Coder> decoder_;
  at::Tensor codebook_;
  std::shared_ptr<torch::nn::Conv2dImpl> narrow_;
  std::shared_ptr<torch::nn::Conv2dImpl> widen_;
};

}  // namespace
}  // namespace trainyard::vq

TRAINYARD_EXPORT(model, vq, trainyard::vq::Vq)
