#include "trainyard/layers/batch_norm.hpp"

#include <ATen/Parallel.h>
#include <torch/torch.h>

#include "batch_norm_kernels.hpp"
#include "trainyard/error.hpp"

namespace trainyard::layers {

struct BatchNorm2d::Moments {
  at::Tensor mean;     // [C]
  at::Tensor inv_std;  // [C]
  at::Tensor count;    // The values per channel behind them; undefined for running statistics.
};

namespace {

using torch::autograd::AutogradContext;

constexpr double kEpsilon = 1e-5;
constexpr double kMomentum = 0.1;

at::Tensor sum_over_ranks(const at::Tensor& local, Collectives* collectives) {
  if (collectives == nullptr) return local;
  at::Tensor total = collectives->filler() ? at::zeros_like(local) : local.clone();
  collectives->all_reduce(total);
  return total;
}

// Calls `kernel(i)` for each picture. Pictures are summed apart and then in order, so the result
// does not depend on the number of threads.
template <class Kernel>
void for_each_picture(const at::Tensor& x, const Kernel& kernel) {
  at::parallel_for(0, x.size(0), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) kernel(i);
  });
}

template <class T = float>
T* picture(const at::Tensor& batch, std::int64_t i) {
  return batch.data_ptr<T>() + i * (batch.numel() / batch.size(0));
}

kernels::Picture shape_of(const at::Tensor& x) { return {x.size(2), x.size(3), x.size(1)}; }
kernels::Affine affine(const at::Tensor& scale, const at::Tensor& shift) {
  return {scale.data_ptr<float>(), shift.data_ptr<float>()};
}
at::Tensor per_channel(const at::Tensor& values) { return values.view({1, -1, 1, 1}); }

at::Tensor fused_sums(const at::Tensor& x) {
  const at::Tensor sums = at::empty({x.size(0), 2, x.size(1)}, at::kDouble);
  for_each_picture(x, [&](std::int64_t i) {
    kernels::channel_sums(shape_of(x), picture(x, i), picture<double>(sums, i));
  });
  return sums.sum(0);
}

// Batch norm under given moments, whose dependence on x the backward pass accounts for.
// `fused` adds ReLU and pooling, through the kernels.
struct Normalize : torch::autograd::Function<Normalize> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& mean,
                            const at::Tensor& inv_std, const std::optional<at::Tensor>& count,
                            Collectives* collectives, bool fused) {
    const at::Tensor scale = weight * inv_std;
    const at::Tensor shift = at::addcmul(bias, mean, scale, -1);
    at::Tensor y;
    at::Tensor picked;
    if (fused) {
      y = at::empty({x.size(0), x.size(1), x.size(2) / 2, x.size(3) / 2}, x.options(),
                    at::MemoryFormat::ChannelsLast);
      picked = at::empty_like(y);
      for_each_picture(x, [&](std::int64_t i) {
        kernels::relu_pool(shape_of(x), picture(x, i), affine(scale, shift), picture(y, i),
                           picture(picked, i));
      });
    } else {
      y = (x * per_channel(scale) + per_channel(shift)).to(x.scalar_type());
    }
    context->save_for_backward(
        {x, picked, mean, inv_std, scale, shift, count.value_or(at::Tensor())});
    context->saved_data["collectives"] = reinterpret_cast<std::int64_t>(collectives);
    return y;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const at::Tensor &x = saved[0], &picked = saved[1], &mean = saved[2], &inv_std = saved[3];
    const at::Tensor &scale = saved[4], &shift = saved[5], &count = saved[6];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): autograd's context cannot hold a pointer.
    auto* collectives = reinterpret_cast<Collectives*>(context->saved_data["collectives"].toInt());
    const bool fused = picked.defined();
    const at::Tensor dy = fused ? gradients[0].contiguous(at::MemoryFormat::ChannelsLast)
                                : gradients[0].to(scale.scalar_type());

    at::Tensor sums;  // [2, C]: of dy, and of dy * (x - mean)
    if (fused) {
      sums = at::empty({x.size(0), 2, x.size(1)}, at::kDouble);
      for_each_picture(x, [&](std::int64_t i) {
        kernels::gradient_sums(shape_of(x), picture(dy, i), picture(picked, i),
                               affine(scale, shift), mean.data_ptr<float>(),
                               picture<double>(sums, i));
      });
      sums = sums.sum(0).to(at::kFloat);
    } else {
      sums = at::stack({dy.sum({0, 2, 3}), (dy * (x - per_channel(mean))).sum({0, 2, 3})});
    }

    // Through the moments, every x gets slope * x + offset.
    const at::Tensor means =
        count.defined() ? sum_over_ranks(sums, collectives) / count : at::zeros_like(sums);
    const at::Tensor slope = -scale * inv_std.square() * means[1];
    const at::Tensor offset = -scale * means[0] - slope * mean;
    at::Tensor dx;
    if (fused) {
      dx = at::empty_like(x);
      for_each_picture(x, [&](std::int64_t i) {
        kernels::input_gradient(shape_of(x), picture(x, i), picture(dy, i), picture(picked, i),
                                affine(scale, shift), affine(slope, offset), picture(dx, i));
      });
    } else {
      dx = dy * per_channel(scale) + x * per_channel(slope) + per_channel(offset);
    }
    return {dx, sums[1] * inv_std, sums[0], {}, {}, {}, {}, {}};
  }
};

}  // namespace

BatchNorm2d::BatchNorm2d(std::int64_t channels, Collectives* collectives)
    : weight_(register_parameter("weight", torch::ones(channels))),
      bias_(register_parameter("bias", torch::zeros(channels))),
      running_mean_(register_buffer("running_mean", torch::zeros(channels))),
      running_var_(register_buffer("running_var", torch::ones(channels))),
      batches_(register_buffer("num_batches_tracked", torch::zeros({}, at::kLong))),
      collectives_(collectives != nullptr && collectives->size() > 1 ? collectives : nullptr) {}

void BatchNorm2d::check(const at::Tensor& x) const {
  if (x.dim() != 4 || x.size(1) != weight_.size(0)) {
    throw Error("batch norm expected [N, ", weight_.size(0), ", H, W], got ", x.sizes());
  }
}

BatchNorm2d::Moments BatchNorm2d::track(const at::Tensor& sums, const at::Tensor& x) {
  const at::Tensor local_count = at::full({1, x.size(1)}, x.numel() / x.size(1), sums.options());
  const at::Tensor total = sum_over_ranks(at::cat({sums, local_count}), collectives_);
  const at::Tensor count = total[2].clamp_min(1);
  const at::Tensor mean = total[0] / count;
  const at::Tensor variance = (total[1] / count - mean.square()).clamp_min(0);
  const auto dtype = running_mean_.scalar_type();
  const at::Tensor pace = (total[2] > 1).to(dtype) * kMomentum;  // An empty batch says nothing.
  running_mean_.lerp_(mean.to(dtype), pace);
  running_var_.lerp_((variance * count / (count - 1).clamp_min(1)).to(dtype), pace);
  batches_.add_(1);
  return {mean.to(dtype), (variance + kEpsilon).rsqrt().to(dtype), count.to(dtype)};
}

at::Tensor BatchNorm2d::forward(const at::Tensor& x) {
  check(x);
  if (!is_training() || collectives_ == nullptr) {
    if (is_training()) batches_.add_(1);
    return at::batch_norm(x, weight_, bias_, running_mean_, running_var_, is_training(), kMomentum,
                          kEpsilon, true);
  }
  const at::Tensor wide = x.detach().to(at::kDouble);
  const Moments moments = track(at::stack({wide.sum({0, 2, 3}), wide.square().sum({0, 2, 3})}), x);
  return Normalize::apply(x, weight_, bias_, moments.mean, moments.inv_std,
                          std::optional(moments.count), collectives_, false);
}

at::Tensor BatchNorm2d::forward_relu_pool(const at::Tensor& x) {
  check(x);
  if (!x.is_cpu() || x.scalar_type() != at::kFloat || x.size(2) < 2 || x.size(3) < 2) {
    return at::max_pool2d(at::relu(forward(x)), 2);
  }
  const at::Tensor dense = x.contiguous(at::MemoryFormat::ChannelsLast);
  const Moments moments = is_training()
                              ? track(fused_sums(dense), dense)
                              : Moments{running_mean_.clone(), (running_var_ + kEpsilon).rsqrt()};
  const auto count = is_training() ? std::optional(moments.count) : std::nullopt;
  return Normalize::apply(dense, weight_, bias_, moments.mean, moments.inv_std, count, collectives_,
                          true);
}

}  // namespace trainyard::layers
