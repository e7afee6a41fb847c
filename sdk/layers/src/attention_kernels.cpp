#include "attention_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include "products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace trainyard::layers::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kBlock = 36;  // Queries at a time.

std::int64_t Padded(std::int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

// One block of queries after another, with rows that are padded to whole vectors.
class Blocks {
 public:
  explicit Blocks(const Head& head)
      : h_(head), scale_(1 / std::sqrt(static_cast<float>(head.key_width))) {
    thread_local std::vector<float> scratch;
    const std::int64_t stride = Padded(h_.key_count) + kLanes;  // A power of two would alias.
    const std::size_t size = stride * (h_.key_width + h_.value_width + 2 * kBlock);
    if (scratch.size() < size) scratch.resize(size);
    keys_ = {scratch.data(), stride};
    values_ = {keys_[h_.key_width], stride};
    weights_ = {values_[h_.value_width], stride};
    slopes_ = {weights_[kBlock], stride};
    Transpose(h_.keys, h_.key_count, h_.key_width, keys_);
  }

  void Forward(Tokens out) {
    while (Next())
      Multiply({weights_.data, weights_.stride, 1, h_.values, From(out), seen_}, rows_,
               h_.value_width);
  }

  void Backward(Tokens dout, Tokens dqueries, Tokens dkeys, Tokens dvalues, bool adds) {
    Transpose(h_.values, h_.key_count, h_.value_width, values_);
    for (std::int64_t key = 0; !adds && key < h_.key_count; ++key) {
      Along(h_.key_width, [&](auto p) HWY_ATTR { p.Store(All(0), dkeys[key]); });
      Along(h_.value_width, [&](auto p) HWY_ATTR { p.Store(All(0), dvalues[key]); });
    }
    while (Next()) {
      const std::int64_t stride = slopes_.stride;
      Multiply({dout[first_], dout.stride, 1, values_, slopes_, h_.value_width}, rows_,
               Padded(seen_));
      for (std::int64_t i = 0; i < rows_; ++i) SoftmaxBackward(weights_[i], slopes_[i]);
      Multiply({weights_.data, 1, stride, From(dout), dvalues, rows_, dvalues}, seen_,
               h_.value_width);
      Multiply({slopes_.data, 1, stride, From(h_.queries), dkeys, rows_, dkeys}, seen_,
               h_.key_width);
      Multiply({slopes_.data, stride, 1, h_.keys, From(dqueries), seen_}, rows_, h_.key_width);
    }
  }

 private:
  Tokens From(Tokens all) const { return {all[first_], all.stride}; }

  // Moves on, and works out the block's attention weights.
  bool Next() {
    first_ += rows_;
    rows_ = std::min(kBlock, h_.query_count - first_);
    if (rows_ == 0) return false;
    seen_ = h_.causal ? std::min(h_.key_count, first_ + rows_) : h_.key_count;
    const std::int64_t width = Padded(seen_);
    Multiply({h_.queries[first_], h_.queries.stride, 1, keys_, weights_, h_.key_width}, rows_,
             width);
    // Pass by pass, so that the processor can overlap the rows.
    float tops[kBlock];
    for (std::int64_t i = 0; i < rows_; ++i) tops[i] = Hide(first_ + i, weights_[i], width);
    for (std::int64_t i = 0; i < rows_; ++i) {
      float* row = weights_[i];
      const Vector top = All(tops[i]);
      const Vector scale = All(scale_);
      Vector sum = All(0);
      Along(width, [&](auto p) HWY_ATTR {
        const Vector odds = ExpOfNegative((p.Load(row) - top) * scale);
        p.Store(odds, row);
        sum += odds;
      });
      tops[i] = Sum(sum);
    }
    for (std::int64_t i = 0; i < rows_; ++i) {
      float* row = weights_[i];
      const Vector factor = All(tops[i] == 0 ? 0 : 1 / tops[i]);  // It may see nothing.
      Along(width, [&](auto p) HWY_ATTR { p.Store(p.Load(row) * factor, row); });
    }
    return true;
  }

  // Returns the highest score that is left.
  HWY_INLINE float Hide(std::int64_t query, float* row, std::int64_t width) const {
    if (h_.mask != nullptr) {
      const bool* sees = h_.mask + query * h_.mask_stride;
      for (std::int64_t key = 0, end = seen_; key < end; ++key)
        row[key] = sees[key] ? row[key] : -INFINITY;
    }
    const Vector end = All(static_cast<float>(h_.causal ? std::min(seen_, query + 1) : seen_));
    Vector keys = hn::Iota(kTag, 0);
    Vector top = All(-3e38F);
    Along(width, [&](auto p) HWY_ATTR {
      const Vector scores = hn::IfThenElse(keys < end, p.Load(row), All(-INFINITY));
      p.Store(scores, row);
      top = hn::Max(top, scores);
      keys += All(kLanes);
    });
    return hn::ReduceMax(kTag, top);
  }

  HWY_INLINE void SoftmaxBackward(const float* weights, float* slopes) const {
    Vector sum = All(0);
    Along(Padded(seen_),
          [&](auto p) HWY_ATTR { sum = hn::MulAdd(p.Load(weights), p.Load(slopes), sum); });
    const Vector mean = All(Sum(sum));
    const Vector scale = All(scale_);
    Along(Padded(seen_), [&](auto p) HWY_ATTR {
      p.Store(p.Load(weights) * (p.Load(slopes) - mean) * scale, slopes);
    });
  }

  Head h_;
  float scale_;
  Tokens keys_, values_;  // Transposed.
  Tokens weights_, slopes_;
  std::int64_t first_ = 0, rows_ = 0, seen_ = 0;
};

void Attend(const Head& head, Tokens out) { Blocks(head).Forward(out); }

void AttendBackward(const Head& head, Tokens dout, Tokens dqueries, Tokens dkeys, Tokens dvalues,
                    bool adds) {
  Blocks(head).Backward(dout, dqueries, dkeys, dvalues, adds);
}

}  // namespace
}  // namespace trainyard::layers::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::layers::kernels {

HWY_EXPORT(Attend);
HWY_EXPORT(AttendBackward);

void attend(const Head& head, Tokens out) { HWY_DYNAMIC_DISPATCH(Attend)(head, out); }

void attend_backward(const Head& head, Tokens dout, Tokens dqueries, Tokens dkeys, Tokens dvalues,
                     bool adds) {
  HWY_DYNAMIC_DISPATCH(AttendBackward)(head, dout, dqueries, dkeys, dvalues, adds);
}

}  // namespace trainyard::layers::kernels
#endif
