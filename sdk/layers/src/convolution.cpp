// Each 6 x 6 tile of the input and each filter become 36 coefficients. The convolution is then one
// matrix product for each coefficient, from which each 4 x 4 tile of the output follows. The
// backward pass takes the same steps transposed.
#include "trainyard/layers/convolution.hpp"

#include <ATen/autocast_mode.h>

#include "kernel_calls.hpp"
#include "trainyard/layers/products.hpp"
#include "winograd_kernels.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;
using kernels::Tile;
using kernels::TileKind;

constexpr I kCoefficients = 36;
constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

I tiles_along(I side) { return (side + 3) / 4; }
I tiles_in(const at::Tensor& x) { return tiles_along(x.size(2)) * tiles_along(x.size(3)); }

// [36, tiles, channels]. The padding keeps a tile's coefficients out of one set of the cache.
at::Tensor empty_coefficients(I tiles, I channels) {
  return at::empty_strided({kCoefficients, tiles, channels}, {tiles * channels + 16, channels, 1},
                           at::kFloat);
}

// Between channels-last images, or filters, and their coefficients. One thread takes a whole image.
void map_tiles(decltype(kernels::expand_tile) map, TileKind kind, const at::Tensor& images,
               const at::Tensor& coefficients) {
  const I channels = images.size(1), height = images.size(2), width = images.size(3);
  const I side = static_cast<I>(kind), margin = kind == TileKind::input ? 1 : 0;
  const I across = tiles_along(width), each = tiles_in(images), step = coefficients.stride(0);
  float *const values = images.data_ptr<float>(), *const first = coefficients.data_ptr<float>();
  share_out(images.size(0), 1, [&](I number, I /*thread*/) {
    for (I tile = number * each; tile < (number + 1) * each; ++tile) {
      const I top = tile % each / across * 4 - margin, left = tile % across * 4 - margin;
      float* image = values + tile / each * height * width * channels;
      Tile pixels{}, own;
      for (I y = std::max<I>(top, 0); y < std::min(top + side, height); ++y) {
        for (I x = std::max<I>(left, 0); x < std::min(left + side, width); ++x)
          pixels[(y - top) * side + x - left] = image + (y * width + x) * channels;
      }
      for (I i = 0; i < kCoefficients; ++i) own[i] = first + i * step + tile * channels;
      map(kind, pixels, own, channels);
    }
  });
}

at::Tensor expanded(TileKind kind, const at::Tensor& images) {
  at::Tensor coefficients = empty_coefficients(images.size(0) * tiles_in(images), images.size(1));
  map_tiles(kernels::expand_tile, kind, images, coefficients);
  return coefficients;
}

// Calls `visit(first, count)` for a few images at a time, so that their coefficients stay in the
// cache. They are still enough to be worth reading the filters for.
void in_groups(const at::Tensor& x, const std::function<void(I, I)>& visit) {
  const I threads = at::get_num_threads(), tiles = std::max<I>(96, x.size(1));
  const I most = (tiles + tiles_in(x) * threads - 1) / (tiles_in(x) * threads) * threads;
  for (I first = 0; first < x.size(0); first += most)
    visit(first, std::min(most, x.size(0) - first));
}

void for_each_coefficient(const std::function<void(I)>& visit) {
  share_out(kCoefficients, 1, [&](I i, I /*thread*/) { visit(i); });
}

struct Winograd : torch::autograd::Function<Winograd> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& weight) {
    context->save_for_backward({x, weight});
    const at::Tensor filters = expanded(TileKind::filter, weight);
    at::Tensor y =
        at::empty({x.size(0), weight.size(0), x.size(2), x.size(3)}, at::kFloat, kChannelsLast);
    in_groups(x, [&](I first, I count) {
      const at::Tensor in = expanded(TileKind::input, x.narrow(0, first, count));
      const at::Tensor out = empty_coefficients(in.size(1), y.size(1));
      for_each_coefficient([&](I i) { write_product(out[i], in[i], filters[i].t()); });
      map_tiles(kernels::reduce_tile, TileKind::output, y.narrow(0, first, count), out);
    });
    return y;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative();
    const Tensors saved = context->get_saved_variables();
    const at::Tensor &x = saved[0], &weight = saved[1], dy = gradients[0].contiguous(kChannelsLast);
    const bool of_x = context->needs_input_grad(0), of_weight = context->needs_input_grad(1);
    const at::Tensor none, filters = of_x ? expanded(TileKind::filter, weight) : none;
    const at::Tensor dfilters =
        of_weight ? empty_coefficients(weight.size(0), weight.size(1)) : none;
    const at::Tensor dx = of_x ? at::empty_like(x) : none,
                     dweight = of_weight ? at::empty_like(weight) : none;
    in_groups(x, [&](I first, I count) {
      const at::Tensor dout = expanded(TileKind::output, dy.narrow(0, first, count));
      // The inputs' gradients take the place of the inputs.
      const at::Tensor in = of_weight ? expanded(TileKind::input, x.narrow(0, first, count))
                                      : empty_coefficients(dout.size(1), x.size(1));
      for_each_coefficient([&](I i) {
        if (of_weight) (first == 0 ? write_product : add_product)(dfilters[i], dout[i].t(), in[i]);
        if (of_x) write_product(in[i], dout[i], filters[i]);
      });
      if (of_x)
        map_tiles(kernels::reduce_tile, TileKind::input, dx.narrow(0, first, count).zero_(), in);
    });
    if (of_weight) map_tiles(kernels::reduce_tile, TileKind::filter, dweight, dfilters);
    return {dx, dweight};
  }
};

// With fewer channels or tiles, the transforms cost more than they save.
bool suits_winograd(const at::Tensor& x, const at::Tensor& weight) {
  return has_kernel({x, weight}) && !at::autocast::is_autocast_enabled(at::kCPU) && x.dim() == 4 &&
         weight.sizes().slice(1) == at::IntArrayRef{x.size(1), 3, 3} &&
         std::min(weight.size(0), weight.size(1)) >= 64 && std::min(x.size(2), x.size(3)) >= 3 &&
         x.size(0) * tiles_in(x) >= 64;
}

}  // namespace

at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, std::int64_t stride) {
  if (stride == 1 && suits_winograd(x, weight))
    return Winograd::apply(x.contiguous(kChannelsLast), weight.contiguous(kChannelsLast));
  return at::conv2d(x, low_precision(weight), {}, stride, weight.size(2) / 2);
}

}  // namespace trainyard::layers
