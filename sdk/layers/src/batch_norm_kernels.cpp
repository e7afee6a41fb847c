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

void ReluPool(Picture shape, const float* x, Affine norm, float* y, float* picked) {
  const std::int64_t w = shape.width;
  for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
    const Channels channels(c, shape.channels);
    const Vector scale = channels.load(norm.scale);
    const Vector shift = channels.load(norm.shift);
    std::int64_t out = 0;
    for (std::int64_t row = 0; row + 1 < shape.height; row += 2) {
      for (std::int64_t p = row * w; p + 1 < (row + 1) * w; p += 2, ++out) {
        Vector winner = channels.load(x, p);
        Vector best = hn::MulAdd(winner, scale, shift);
        for (const std::int64_t other : {p + 1, p + w, p + w + 1}) {
          const Vector value = channels.load(x, other);
          const Vector normed = hn::MulAdd(value, scale, shift);
          const auto wins = hn::Or(hn::Gt(normed, best), hn::IsNaN(normed));
          best = hn::IfThenElse(wins, normed, best);
          winner = hn::IfThenElse(wins, value, winner);
        }
        channels.store(hn::IfThenZeroElse(hn::Lt(best, hn::Zero(kTag)), best), y, out);
        channels.store(winner, picked, out);
      }
    }
  }
}

HWY_INLINE Vector past_relu(Vector dy, Vector picked, Vector scale, Vector shift) {
  return hn::IfThenElseZero(hn::Gt(hn::MulAdd(picked, scale, shift), hn::Zero(kTag)), dy);
}

void GradientSums(Picture shape, const float* dy, const float* picked, Affine norm,
                  const float* mean, double* sums) {
  const std::int64_t windows = (shape.height / 2) * (shape.width / 2);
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

void InputGradient(Picture shape, const float* x, const float* dy, const float* picked, Affine norm,
                   Affine through_statistics, float* dx) {
  const std::int64_t w = shape.width;
  for (std::int64_t c = 0; c < shape.channels; c += kLanes) {
    const Channels channels(c, shape.channels);
    const Vector scale = channels.load(norm.scale);
    const Vector shift = channels.load(norm.shift);
    const Vector slope = channels.load(through_statistics.scale);
    const Vector offset = channels.load(through_statistics.shift);
    std::int64_t out = 0;
    for (std::int64_t row = 0; row + 1 < shape.height; row += 2) {
      for (std::int64_t p = row * w; p + 1 < (row + 1) * w; p += 2, ++out) {
        const Vector winner = channels.load(picked, out);
        Vector unclaimed = hn::Mul(scale, past_relu(channels.load(dy, out), winner, scale, shift));
        for (const std::int64_t at : {p, p + 1, p + w, p + w + 1}) {
          const Vector value = channels.load(x, at);
          const auto won = hn::Eq(value, winner);  // Of equals, the first takes it all.
          const Vector claimed = hn::IfThenElseZero(won, unclaimed);
          channels.store(hn::Add(hn::MulAdd(value, slope, offset), claimed), dx, at);
          unclaimed = hn::IfThenZeroElse(won, unclaimed);
        }
      }
    }
    // An odd last row or column is in no window.
    for (std::int64_t row = 0; row < shape.height; ++row) {
      const std::int64_t pooled = row < shape.height / 2 * 2 ? w / 2 * 2 : 0;
      for (std::int64_t p = row * w + pooled; p < (row + 1) * w; ++p) {
        channels.store(hn::MulAdd(channels.load(x, p), slope, offset), dx, p);
      }
    }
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

void relu_pool(Picture shape, const float* x, Affine norm, float* y, float* picked) {
  HWY_DYNAMIC_DISPATCH(ReluPool)(shape, x, norm, y, picked);
}

void gradient_sums(Picture shape, const float* dy, const float* picked, Affine norm,
                   const float* mean, double* sums) {
  HWY_DYNAMIC_DISPATCH(GradientSums)(shape, dy, picked, norm, mean, sums);
}

void input_gradient(Picture shape, const float* x, const float* dy, const float* picked,
                    Affine norm, Affine through_statistics, float* dx) {
  HWY_DYNAMIC_DISPATCH(InputGradient)(shape, x, dy, picked, norm, through_statistics, dx);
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
