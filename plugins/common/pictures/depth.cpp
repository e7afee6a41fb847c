#include "depth.hpp"

#include "../pixels/luma.hpp"

namespace trainyard::pictures {
namespace {

// From 0 to 1, where the file's values are in range.
at::Tensor shares_of(const Raster& raster, const Decoding& decoding, bool blends) {
  const bool is_deep = raster.samples.is_floating_point();
  at::Tensor values = raster.samples.to(at::kFloat) /
                      (is_deep ? decoding.white.value_or(raster.white) : raster.white);
  if (blends) {
    const at::Tensor alpha = raster.samples.slice(2, -1).to(at::kFloat) / raster.white;
    values = values.slice(2, 0, -1);
    if (decoding.alpha != "drop")
      values = values * alpha + (decoding.alpha == "white" ? 1 : 0) * (1 - alpha);
  }
  if (values.size(2) == 3 && decoding.channels == 1)
    return (values * at::tensor({0.299F, 0.587F, 0.114F})).sum(2, true);
  return values.expand({-1, -1, decoding.channels}).contiguous();
}

}  // namespace

at::Tensor recoloured(const at::Tensor& pixels, const Decoding& decoding) {
  const std::int64_t has = pixels.size(2);
  if (has == decoding.channels) return pixels;
  const bool blends = has == 4 && decoding.alpha != "drop";
  const int background = decoding.alpha == "white" ? 255 : 0;
  at::Tensor out = at::empty({pixels.size(0), pixels.size(1), decoding.channels}, at::kByte);
  auto* to = out.data_ptr<std::uint8_t>();
  for (std::int64_t y = 0; y < pixels.size(0); ++y) {
    const std::uint8_t* from = pixels.const_data_ptr<std::uint8_t>() + y * pixels.stride(0);
    for (const std::uint8_t* end = from + pixels.size(1) * has; from < end; from += has) {
      const int alpha = blends ? from[3] : 255;
      std::array<int, 3> rgb{};
      for (int c = 0; c < 3; ++c)
        rgb[c] = (from[c] * alpha + background * (255 - alpha) + 127) / 255;
      if (decoding.channels == 1) rgb[0] = luma(rgb[0], rgb[1], rgb[2]);
      for (int c = 0; c < decoding.channels; ++c) *to++ = rgb[c];
    }
  }
  return out;
}

at::Tensor converted(Raster raster, const Decoding& decoding) {
  if (raster.palette.defined())
    raster = {.samples = at::embedding(raster.palette, raster.samples.squeeze(2).to(at::kLong)),
              .has_alpha = true};
  const std::int64_t has = raster.samples.size(2), colors = has - (raster.has_alpha ? 1 : 0);
  const bool are_colors =
      (colors == 1 || colors == 3) && (decoding.channels == 1 || decoding.channels == 3);
  if (!are_colors && has != decoding.channels && colors != decoding.channels)
    throw Error("it has ", colors, " channels, and the dataset asks for ", decoding.channels,
                "; set channels = ", colors);
  if (!decoding.full_depth && raster.white == 255 && !raster.samples.is_floating_point() &&
      are_colors) {
    const at::Tensor& bytes = raster.samples;
    return recoloured(colors == 3
                          ? bytes.contiguous()
                          : bytes.index_select(2, at::tensor({0, 0, 0, 1}).slice(0, 0, has + 2)),
                      decoding);
  }
  at::Tensor values =
      shares_of(raster, decoding, raster.has_alpha && (are_colors || has != decoding.channels));
  if (!values.isfinite().all().item<bool>())
    throw Error("some of its values are NaN or infinite; fill them in");
  if (decoding.full_depth) return values;
  // With `white`, the pipeline has chosen to lose what is brighter.
  constexpr double kRounding = 1e-3;
  if (const auto [least, most] = values.aminmax();
      least.item<double>() < -kRounding ||
      (most.item<double>() > 1 + kRounding && !decoding.white)) {
    throw Error("its values go from ", raster.samples.min().item<double>(), " to ",
                raster.samples.max().item<double>(),
                ", which 8 bits cannot hold; set full_depth = true, or `white`");
  }
  return (values * 255).round().clamp(0, 255).to(at::kByte);
}

}  // namespace trainyard::pictures
