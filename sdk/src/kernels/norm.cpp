// The norm with its residual sum, and the sums over rows that finish a gradient.
#include "checked.hpp"

namespace trainyard::gpu {
namespace {

at::Tensor partial_sum(const at::Tensor& like, const cuda::Tiling& tiling) {
  return at::empty({like.size(0), tiling.parts, tiling.width}, like.options().dtype(at::kFloat));
}

at::ScalarType sum_type(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& branch) {
  const at::ScalarType type = at::promote_types(x.scalar_type(), branch.scalar_type());
  return gate.defined() ? at::promote_types(type, gate.scalar_type()) : type;
}

// The tensors are a partial sum and its total, up to three times.
void add_up_alike(const Tensors& pairs, const std::array<bool, 3>& adds) {
  const auto fused = [&](const Tensors& t) {
    Launch launch(t[0].device());
    cuda::SumParts a{};
    const std::array sums{&a.first, &a.second, &a.third};
    for (std::size_t i = 0; i < t.size() / 2; ++i)
      *sums[i] = {launch.array(t[2 * i]), launch.array(t[2 * i + 1]), adds[i] ? 1 : 0};
    a.samples = static_cast<unsigned>(t[0].size(0));
    a.parts = t[0].size(1);
    a.width = t[0].size(2);
    a.chunks = static_cast<unsigned>(ceil_div(a.width, cuda::SumParts::kColumns));
    launch.blocks = std::ssize(t) / 2 * a.samples * a.chunks;
    launch.threads = threads_for(a.parts * cuda::SumParts::kColumns / cuda::kPack);
    launch.run(a);
    return t;
  };
  const auto plain = [&](const Tensors& t) {
    for (std::size_t i = 0; i < t.size(); i += 2)
      adds[i / 2] ? t[i + 1].add_(t[i].sum(1, true)) : t[i + 1].copy_(t[i].sum(1, true));
    return t;
  };
  run({"sums of gradients", {}, fused, plain}, pairs);
}

}  // namespace

Normed norm(const Norm& in, at::ScalarType y_type, bool keeps_unit) {
  const auto fused = [&](const Tensors& t) {
    const auto& [x, gate, branch, weight, bias] = std::tie(t[0], t[1], t[2], t[3], t[4]);
    Tensors out(4);
    if (branch.defined()) out[0] = x.new_empty(x.sizes(), sum_type(x, gate, branch));
    if (weight.defined()) {
      out[1] = x.new_empty(x.sizes(), y_type);
      if (keeps_unit) out[2] = x.new_empty(x.sizes(), y_type);
      out[3] = x.new_empty({x.size(0), x.size(1), 1}, at::kFloat);
    }
    Launch l(x.device());
    l.run(cuda::Norm{{},
                     l.tile(x.sizes()),
                     l.array(x),
                     l.array(gate),
                     l.array(branch),
                     l.array(weight),
                     l.array(bias),
                     l.array(out[0]),
                     l.array(out[1]),
                     l.array(out[2]),
                     pointer<float>(out[3]),
                     static_cast<float>(in.eps),
                     static_cast<float>(in.offset),
                     in.rms ? 1 : 0});
    return out;
  };
  const auto plain = [&](const Tensors& t) -> Tensors {
    const auto& [x, gate, branch, weight, bias] = std::tie(t[0], t[1], t[2], t[3], t[4]);
    const at::Tensor sum = branch.defined()
                               ? (wide(x) + (gate.defined() ? wide(gate) * branch : branch))
                                     .to(sum_type(x, gate, branch))
                               : at::Tensor();
    if (!weight.defined()) return {sum, {}, {}, {}};
    const at::Tensor all = wide(sum.defined() ? sum : x);
    const at::Tensor mean = all.mean(2, true) * (in.rms ? 0 : 1);
    const at::Tensor scale = ((all - mean).square().mean(2, true) + in.eps).rsqrt();
    const at::Tensor unit = (all - mean) * scale, y = unit * (wide(weight) + in.offset);
    return {sum, (bias.defined() ? y + bias : y).to(y_type),
            keeps_unit ? unit.to(y_type) : at::Tensor(), scale};
  };
  const Tensors out = run(
      {"norms", {in.rms, static_cast<int>(y_type), keeps_unit}, fused, plain},
      {as_rows(in.x), as_rows(in.gate), as_rows(in.branch), as_rows(in.weight), as_rows(in.bias)});
  return {out[0], out[1], out[2], out[3]};
}

NormGradients norm_backward(const Norm& in, const at::Tensor& scales, const at::Tensor& dsum,
                            const at::Tensor& dy, at::ScalarType dx_type,
                            std::optional<at::ScalarType> dbranch_type) {
  const bool has_bias = in.bias.defined() && dy.defined();
  const auto fused = [&](const Tensors& t) {
    const auto& [unit, gate, branch, weight, scale, d, dnormed] =
        std::tie(t[0], t[1], t[2], t[3], t[4], t[5], t[6]);
    const at::Tensor& like = d.defined() ? d : dnormed;
    Launch l(like.device());
    const cuda::Tiling tiling = l.tile(like.sizes(), /*leaves_sums=*/true);
    Tensors out(5);
    out[0] = like.new_empty(like.sizes(), dx_type);
    if (dbranch_type) out[1] = like.new_empty(like.sizes(), *dbranch_type);
    if (dnormed.defined()) out[2] = partial_sum(like, tiling);
    if (has_bias) out[3] = partial_sum(like, tiling);
    if (gate.defined()) out[4] = partial_sum(like, tiling);
    l.run(cuda::NormBackward{{},
                             tiling,
                             l.array(unit),
                             l.array(gate),
                             l.array(branch),
                             l.array(weight),
                             l.array(dnormed),
                             l.array(d),
                             l.array(out[0]),
                             l.array(out[1]),
                             l.array(out[2]),
                             l.array(out[3]),
                             l.array(out[4]),
                             pointer<float>(scale),
                             static_cast<float>(in.offset),
                             in.rms ? 1 : 0});
    return out;
  };
  const auto plain = [&](const Tensors& t) {
    const auto& [unit, gate, branch, weight, scale, given, dnormed] =
        std::tie(t[0], t[1], t[2], t[3], t[4], t[5], t[6]);
    Tensors out(5);
    at::Tensor d = wide(given.defined() ? given : at::zeros_like(dnormed));
    if (dnormed.defined()) {
      const at::Tensor dunit = dnormed * (wide(weight) + in.offset);
      const at::Tensor common = unit * (dunit * unit).mean(2, true);
      d = d + (dunit - (in.rms ? common : common + dunit.mean(2, true))) * scale;
      out[2] = (wide(dnormed) * unit).sum(1, true);
      if (has_bias) out[3] = wide(dnormed).sum(1, true);
    }
    out[0] = d.to(dx_type);
    if (dbranch_type) out[1] = (gate.defined() ? d * gate : d).to(*dbranch_type);
    if (gate.defined()) out[4] = (d * branch).sum(1, true);
    return out;
  };
  const Tensors out =
      run({"the gradient of norms",
           {in.rms, has_bias, static_cast<int>(dx_type),
            static_cast<int>(dbranch_type.value_or(at::kBool))},
           fused,
           plain},
          {as_rows(in.x), as_rows(in.gate), in.gate.defined() ? as_rows(in.branch) : at::Tensor(),
           as_rows(in.weight), scales, as_rows(dsum), as_rows(dy)});
  return {out[0], out[1], out[2], out[3], out[4]};
}

at::Tensor sum_rows(const at::Tensor& x) {
  const auto fused = [](const Tensors& t) -> Tensors {
    Launch l(t[0].device());
    const cuda::Tiling tiling = l.tile(t[0].sizes(), /*leaves_sums=*/true);
    const at::Tensor sums = partial_sum(t[0], tiling);
    l.run(cuda::SumRows{{}, tiling, l.array(t[0]), l.array(sums)});
    return {sums};
  };
  const auto plain = [](const Tensors& t) -> Tensors { return {wide(t[0]).sum(1, true)}; };
  return run({"the gradient of biases", {}, fused, plain}, {as_rows(x).unsqueeze(0)})[0];
}

void add_up(const std::vector<Sum>& sums) {
  Tensors pairs;
  std::array<bool, 3> adds{};
  for (const Sum& sum : sums) {
    const std::int64_t width = sum.total.size(-1), samples = sum.total.numel() / width;
    const at::Tensor parts = sum.parts.reshape({samples, -1, width});
    if (!pairs.empty() && (pairs.size() == 2 * adds.size() || parts.sizes() != pairs[0].sizes()))
      add_up_alike(std::exchange(pairs, {}), adds);
    adds[pairs.size() / 2] = sum.adds;
    pairs.insert(pairs.end(), {as_rows(parts), sum.total.view({samples, 1, width})});
  }
  if (!pairs.empty()) add_up_alike(pairs, adds);
}

}  // namespace trainyard::gpu
