#include "batch_norm_kernels.hpp"

#include <algorithm>
#include <array>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "batch_norm_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr std::int64_t kLanes = hn::MaxLanes(kTag);
using Lanes = std::array<float, kLanes>;

// One vector's worth of channels, or the rest of them.
class Channels {
 public:
  Channels(std::int64_t first, std::int64_t total)
      : first_(first), count_(std::min(kLanes, total - first)), total_(total) {}

  HWY_INLINE Vector load(const float* base, std::int64_t pixel = 0) const {
    const float* at = base + pixel * total_ + first_;
    return count_ == kLanes ? hn::LoadU(kTag, at) : hn::LoadN(kTag, at, count_);
  }
  HWY_INLINE void store(Vector value, float* base, std::int64_t pixel) const {
    float* at = base + pixel * total_ + first_;
    count_ == kLanes ? hn::StoreU(value, kTag, at) : hn::StoreN(value, kTag, at, count_);
  }
  std::int64_t count() const { return count_; }

 private:
  std::int64_t first_;
  std::int64_t count_;
  std::int64_t total_;
};

HWY_INLINE Lanes lanes(Vector value) {
  Lanes out;
  hn::StoreU(value, kTag, out.data());
  return out;
}

void ChannelSums(Picture shape, const float* x, double* sums) {
  const std::int64_t pixels = shape.height * shape.width;
  for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
    const Channels channels(c, shape.channels);
    // Summing distances from one pixel keeps float32 precise where the mean dwarfs the spread.
    const Vector origin = channels.load(x);
    Vector sum = hn::Zero(kTag);
    Vector squares = hn::Zero(kTag);
    for (std::int64_t p = 0; p < pixels; ++p) {
      const Vector distance = hn::Sub(channels.load(x, p), origin);
      sum = hn::Add(sum, distance);
      squares = hn::MulAdd(distance, distance, squares);
    }
    const Lanes s = lanes(sum);
    const Lanes q = lanes(squares);
    const auto n = static_cast<double>(pixels);
    for (std::int64_t i = 0; i < channels.count(); ++i) {
      const double k = x[c + i];
      sums[c + i] = s[i] + n * k;
      sums[shape.channels + c + i] = q[i] + 2 * k * s[i] + n * k * k;
    }
  }
}

// Calls `visit(channels, window, its pixels)` for one row of windows. Where a window reaches over
// the edge, it has a pixel twice.
template <int kSide, class Visit>
HWY_INLINE void AlongWindows(Picture shape, std::int64_t row, const Visit& visit) {
  const auto within = [](std::int64_t window, int i, std::int64_t size) {
    return kSide == 2 ? 2 * window + i : std::clamp<std::int64_t>(2 * window - 1 + i, 0, size - 1);
  };
  const std::int64_t count = pooled(shape, kSide).width;
  for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
    const Channels channels(c, shape.channels);
    for (std::int64_t column = 0; column < count; ++column) {
      std::array<std::int64_t, std::size_t{kSide} * kSide> pixels{};
      HWY_UNROLL(9)
      for (int i = 0; i < kSide * kSide; ++i) {
        pixels[i] = within(row, i / kSide, shape.height) * shape.width +
                    within(column, i % kSide, shape.width);
      }
      visit(channels, row * count + column, pixels);
    }
  }
}

void ReluPool(Picture shape, std::int64_t side, const float* x, Affine norm, float* y,
              float* picked) {
  const auto pool = [=](Channels channels, std::int64_t window, const auto& pixels) HWY_ATTR {
    const Vector scale = channels.load(norm.scale), shift = channels.load(norm.shift);
    Vector winner = channels.load(x, pixels[0]);
    Vector best = hn::MulAdd(winner, scale, shift);
    HWY_UNROLL(8)
    for (std::size_t i = 1; i < pixels.size(); ++i) {
      const Vector value = channels.load(x, pixels[i]);
      const Vector normed = hn::MulAdd(value, scale, shift);
      const auto wins = hn::Or(hn::Gt(normed, best), hn::IsNaN(normed));
      best = hn::IfThenElse(wins, normed, best);
      winner = hn::IfThenElse(wins, value, winner);
    }
    channels.store(hn::IfThenZeroElse(hn::Lt(best, hn::Zero(kTag)), best), y, window);
    channels.store(winner, picked, window);
  };
  for (std::int64_t row = 0; row < pooled(shape, side).height; ++row)
    side == 2 ? AlongWindows<2>(shape, row, pool) : AlongWindows<3>(shape, row, pool);
}

HWY_INLINE Vector past_relu(Vector dy, Vector picked, Vector scale, Vector shift) {
  return hn::IfThenElseZero(hn::Gt(hn::MulAdd(picked, scale, shift), hn::Zero(kTag)), dy);
}

void GradientSums(Picture shape, const float* dy, const float* picked, Affine norm,
                  const float* mean, double* sums) {
  const std::int64_t windows = shape.height * shape.width;
  for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
    const Channels channels(c, shape.channels);
    const Vector scale = channels.load(norm.scale);
    const Vector shift = channels.load(norm.shift);
    const Vector centre = channels.load(mean);
    Vector sum = hn::Zero(kTag);
    Vector dot = hn::Zero(kTag);
    for (std::int64_t p = 0; p < windows; ++p) {
      const Vector winner = channels.load(picked, p);
      const Vector gradient = past_relu(channels.load(dy, p), winner, scale, shift);
      sum = hn::Add(sum, gradient);
      dot = hn::MulAdd(gradient, hn::Sub(winner, centre), dot);
    }
    std::copy_n(lanes(sum).begin(), channels.count(), sums + c);
    std::copy_n(lanes(dot).begin(), channels.count(), sums + shape.channels + c);
  }
}

void InputGradient(Picture shape, std::int64_t side, const float* x, const float* dy,
                   const float* picked, Affine norm, Affine through_statistics, float* dx) {
  const auto claim = [=](Channels channels, std::int64_t window, const auto& pixels) HWY_ATTR {
    const Vector scale = channels.load(norm.scale), winner = channels.load(picked, window);
    Vector unclaimed = hn::Mul(
        scale, past_relu(channels.load(dy, window), winner, scale, channels.load(norm.shift)));
    HWY_UNROLL(9)
    for (const std::int64_t at : pixels) {
      const auto won = hn::Eq(channels.load(x, at), winner);  // Of equals, the first takes it all.
      channels.store(hn::Add(channels.load(dx, at), hn::IfThenElseZero(won, unclaimed)), dx, at);
      unclaimed = hn::IfThenZeroElse(won, unclaimed);
    }
  };
  for (std::int64_t row = 0; 2 * row < shape.height; ++row) {
    const std::int64_t end = std::min(2 * row + 2, shape.height) * shape.width;
    for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
      const Channels channels(c, shape.channels);
      const Vector slope = channels.load(through_statistics.scale);
      const Vector offset = channels.load(through_statistics.shift);
      for (std::int64_t p = 2 * row * shape.width; p < end; ++p)
        channels.store(hn::MulAdd(channels.load(x, p), slope, offset), dx, p);
    }
    if (row < pooled(shape, side).height)
      side == 2 ? AlongWindows<2>(shape, row, claim) : AlongWindows<3>(shape, row, claim);
  }
}

void Rectify(Picture shape, const float* x, Affine norm, const float* residual, float* y) {
  for (std::int64_t p = 0; p < shape.height * shape.width; ++p) {
    for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
      const Channels channels(c, shape.channels);
      Vector value =
          hn::MulAdd(channels.load(x, p), channels.load(norm.scale), channels.load(norm.shift));
      if (residual != nullptr) value = hn::Add(value, channels.load(residual, p));
      channels.store(hn::IfThenZeroElse(hn::Lt(value, hn::Zero(kTag)), value), y, p);
    }
  }
}

void PassGradient(Picture shape, const float* x, const float* y, const float* dy, const float* mean,
                  float* passed, double* sums) {
  std::vector<float> own(2 * shape.channels);
  for (std::int64_t p = 0; p < shape.height * shape.width; ++p) {
    for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
      const Channels channels(c, shape.channels);
      const Vector gradient =
          hn::IfThenZeroElse(hn::Le(channels.load(y, p), hn::Zero(kTag)), channels.load(dy, p));
      const Vector centred = hn::Sub(channels.load(x, p), channels.load(mean));
      channels.store(gradient, passed, p);
      channels.store(hn::Add(gradient, channels.load(own.data(), 0)), own.data(), 0);
      channels.store(hn::MulAdd(gradient, centred, channels.load(own.data(), 1)), own.data(), 1);
    }
  }
  std::ranges::copy(own, sums);
}

void RectifiedGradient(Picture shape, const float* x, const float* passed, const float* scale,
                       Affine through_statistics, float* dx) {
  for (std::int64_t p = 0; p < shape.height * shape.width; ++p) {
    for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
      const Channels channels(c, shape.channels);
      const Vector shared = hn::MulAdd(channels.load(x, p), channels.load(through_statistics.scale),
                                       channels.load(through_statistics.shift));
      channels.store(hn::MulAdd(channels.load(passed, p), channels.load(scale), shared), dx, p);
    }
  }
}

}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::layers::kernels {

HWY_EXPORT(ChannelSums);
HWY_EXPORT(ReluPool);
HWY_EXPORT(GradientSums);
HWY_EXPORT(InputGradient);
HWY_EXPORT(Rectify);
HWY_EXPORT(PassGradient);
HWY_EXPORT(RectifiedGradient);

void channel_sums(Picture shape, const float* x, double* sums) {
  HWY_DYNAMIC_DISPATCH(ChannelSums)(shape, x, sums);
}

void relu_pool(Picture shape, std::int64_t side, const float* x, Affine norm, float* y,
               float* picked) {
  HWY_DYNAMIC_DISPATCH(ReluPool)(shape, side, x, norm, y, picked);
}

void gradient_sums(Picture shape, const float* dy, const float* picked, Affine norm,
                   const float* mean, double* sums) {
  HWY_DYNAMIC_DISPATCH(GradientSums)(shape, dy, picked, norm, mean, sums);
}

void input_gradient(Picture shape, std::int64_t side, const float* x, const float* dy,
                    const float* picked, Affine norm, Affine through_statistics, float* dx) {
  HWY_DYNAMIC_DISPATCH(InputGradient)(shape, side, x, dy, picked, norm, through_statistics, dx);
}

void rectify(Picture shape, const float* x, Affine norm, const float* residual, float* y) {
  HWY_DYNAMIC_DISPATCH(Rectify)(shape, x, norm, residual, y);
}

void pass_gradient(Picture shape, const float* x, const float* y, const float* dy,
                   const float* mean, float* passed, double* sums) {
  HWY_DYNAMIC_DISPATCH(PassGradient)(shape, x, y, dy, mean, passed, sums);
}

void rectified_gradient(Picture shape, const float* x, const float* passed, const float* scale,
                        Affine through_statistics, float* dx) {
  HWY_DYNAMIC_DISPATCH(RectifiedGradient)(shape, x, passed, scale, through_statistics, dx);
}

}  // namespace trainyard::layers::kernels
#endif
