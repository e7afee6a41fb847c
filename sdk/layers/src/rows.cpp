#include "trainyard/layers/rows.hpp"

#include <trainyard/error.hpp>

#include "gpu_functions.hpp"
#include "kernel_calls.hpp"

namespace trainyard::layers {
namespace {

using I = std::int64_t;

at::Tensor gathered(const at::Tensor& x, const at::Tensor& sources) {
  at::DimVector shape(x.sizes());
  if (!has_kernel({x}) || sources.numel() == 0) {
    shape[0] = 1;
    return at::cat({x, x.new_zeros(shape)}).index({sources}).sum(1, false, x.scalar_type());
  }
  shape[0] = sources.size(0);
  at::Tensor y = at::empty(shape);
  const at::Tensor dense = x.contiguous(), places = sources.contiguous();
  const I width = x.numel() / x.size(0), terms = sources.size(1), limit = x.size(0);
  Parts{shape[0], width}.run([&, from = data(dense), into = data(y)](I /*part*/, I at, I rows) {
    const I* source = places.const_data_ptr<I>() + at / width * terms;
    for (float *to = into + at, *end = to + rows * width; to < end; to += width) {
      for (I term = 0; term < terms; ++term, ++source) {
        if (*source >= limit) throw Error("there is no row ", *source, " among ", limit);
        if (*source < 0 && term == 0) std::fill_n(to, width, 0);
        if (*source < 0) continue;
        const float* row = from + *source * width;
        term == 0 ? std::copy_n(row, width, to)
                  : std::transform(to, to + width, row, to, std::plus());
      }
    }
  });
  return y;
}

struct MoveRows : torch::autograd::Function<MoveRows> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const RowMap& map) {
    context->saved_data["map"] = std::tuple(map.sources, map.targets);
    return gathered(x, map.sources);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const auto [sources, targets] =
        context->saved_data["map"].to<std::tuple<at::Tensor, at::Tensor>>();
    return {apply(gradients[0], RowMap{sources, targets}.inverse()), {}};
  }
};

}  // namespace

at::Tensor move_rows(const at::Tensor& x, const RowMap& map) {
  if (gpu::takes(x) && map.sources.numel() > 0) return on_gpu::move_rows(x, map, x.scalar_type());
  return MoveRows::apply(x, map);
}

}  // namespace trainyard::layers
