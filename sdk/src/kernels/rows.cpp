// Moving and routing rows, and the inputs that are finished on the device.
#include <numbers>

#include "checked.hpp"

namespace trainyard::gpu {

at::Tensor gather_rows(const at::Tensor& x, const at::Tensor& sources, at::ScalarType dtype) {
  const auto fused = [&](const Tensors& t) -> Tensors {
    const at::Tensor y = t[0].new_empty({t[1].size(0), t[0].size(1)}, dtype);
    Launch l(y.device());
    l.run(cuda::GatherRows{{},
                           l.tile({1, y.size(0), y.size(1)}),
                           l.array(t[0]),
                           l.array(y),
                           pointer<cuda::Index>(t[1]),
                           t[1].size(1),
                           t[0].size(0)});
    return {y};
  };
  const auto plain = [&](const Tensors& t) -> Tensors {
    return {at::constant_pad_nd(wide(t[0]), {0, 0, 0, 1}).index({t[1]}).sum(1).to(dtype)};
  };
  const auto mend = [](Tensors& t) {
    t[1] = (at::arange(1, t[1].numel() + 1) * 7 % (t[0].size(0) + 1) - 1).view_as(t[1]);
  };
  return run({"moving rows", {static_cast<int>(dtype)}, fused, plain, mend},
             {as_rows(x), sources.to(x.device(), at::kLong).contiguous()})[0];
}

Routes route(const at::Tensor& picks, std::int64_t experts, std::int64_t tile) {
  const auto fused = [&](const Tensors& t) {
    const std::int64_t count = t[0].numel(), tiles = count / tile + experts;
    Tensors out{t[0].new_empty({count}), t[0].new_empty({tiles * tile}), t[0].new_empty({tiles}),
                t[0].new_empty({experts}, at::kInt)};
    Launch l(t[0].device());
    l.blocks = experts;
    l.threads = threads_for(count);
    l.run(cuda::Route{{},
                      pointer<cuda::Index>(t[0]),
                      pointer<cuda::Index>(out[0]),
                      pointer<cuda::Index>(out[1]),
                      pointer<cuda::Index>(out[2]),
                      pointer<int>(out[3]),
                      count,
                      tile,
                      tiles,
                      static_cast<int>(experts)});
    return out;
  };
  const auto plain = [&](const Tensors& t) -> Tensors {
    const at::Tensor& all = t[0];
    const std::int64_t tiles = all.numel() / tile + experts;
    const at::Tensor numbers = at::arange(all.numel(), all.device());
    const at::Tensor counts = all.new_zeros({experts}).scatter_add_(0, all, at::ones_like(all));
    const at::Tensor sizes = (counts + (tile - 1)).div(tile, "floor").clamp_min(1);
    const at::Tensor ends = sizes.cumsum(0);
    const at::Tensor shifts = (ends - sizes) * tile - (counts.cumsum(0) - counts);
    const at::Tensor places = all.argsort(/*stable=*/true).argsort() + shifts.index_select(0, all);
    ends.narrow(0, -1, 1).fill_(tiles);
    return {places, all.new_full({tiles * tile}, -1).scatter_(0, places, numbers),
            at::searchsorted(ends, at::arange(tiles, all.device()), false, /*right=*/true),
            (ends * tile).to(at::kInt)};
  };
  const auto mend = [&](Tensors& t) { t[0] = at::arange(t[0].numel()).square() % 1009 % experts; };
  const Tensors in{picks.contiguous()};
  const bool fits = experts <= cuda::kMostExperts;
  const Tensors out = fits ? run({"routing", {experts}, fused, plain, mend}, in) : plain(in);
  return {out[0], out[1], out[2], out[3]};
}

at::Tensor look_up(const at::Tensor& bytes, const at::Tensor& table) {
  const auto fused = [](const Tensors& t) -> Tensors {
    const at::Tensor y = t[0].new_empty(t[0].sizes(), at::kFloat);
    Launch l(y.device());
    l.run(cuda::LookUp{
        {}, l.tile(y.sizes()), l.array(t[0]), l.array(y), pointer<float>(t[1]), t[1].size(0)});
    return {y};
  };
  const auto plain = [](const Tensors& t) -> Tensors {
    return {t[1].expand({t[0].size(0), -1, -1}).gather(2, t[0].to(at::kLong))};
  };
  const auto mend = [](Tensors& t) {
    t[0] = (at::arange(t[0].numel()) * 37 % 251).to(at::kByte).view_as(t[0]);
  };
  const at::Tensor planes = bytes.contiguous().view({bytes.size(0), bytes.size(1), -1});
  return run({"normalising images", {}, fused, plain, mend}, {planes, table.contiguous()})[0].view(
      bytes.sizes());
}

at::Tensor draw_normal(const at::Tensor& counters, std::int64_t count) {
  const auto fused = [&](const Tensors& t) -> Tensors {
    const at::Tensor y = t[0].new_empty({t[0].size(0), count}, at::kFloat);
    Launch l(y.device());
    l.run(
        cuda::DrawNormal{{}, l.tile({1, y.size(0), count}), l.array(y), pointer<cuda::Bits>(t[0])});
    return {y};
  };
  const auto plain = [&](const Tensors& t) -> Tensors {
    const at::Tensor bits = random_bits(t[0], at::arange(1, (count + 3) / 2, t[0].device()));
    const at::Tensor high = (bits.bitwise_right_shift(32) & 0xffffffff) + 1;
    const at::Tensor radius = (-2 * (high.to(at::kFloat) * 0x1p-32).log()).sqrt();
    const at::Tensor angle = (bits & 0xffffff).to(at::kFloat) * (0x1p-23 * std::numbers::pi);
    const at::Tensor pairs = at::stack({radius * angle.cos(), radius * angle.sin()}, 2);
    return {pairs.flatten(1).slice(1, 0, count).contiguous()};
  };
  const auto mend = [](Tensors& t) { t[0] = (at::arange(t[0].numel()) - 1).view_as(t[0]); };
  return run({"noise", {}, fused, plain, mend}, {counters.contiguous().unsqueeze(1)})[0];
}

}  // namespace trainyard::gpu
