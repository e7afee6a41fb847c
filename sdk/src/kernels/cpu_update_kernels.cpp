#include "cpu_update_kernels.hpp"

#include <cmath>
#include <cstdlib>
#include <string_view>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_update_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainyard::cpu::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// An element's result does not depend on its place, so every way of sharding gives the same.
void Step(const Update& given) {
  const Update u = given;
  const hn::ScalableTag<float> tag;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  const auto all = [&](double value) HWY_ATTR { return hn::Set(tag, static_cast<float>(value)); };
  const auto scale = all(u.scale), rate = all(u.rate), decay = all(u.weight_decay);
  const auto beta1 = all(u.beta1), beta2 = all(u.beta2), eps = all(u.eps);
  const auto rest1 = all(1 - u.beta1), rest2 = all(1 - u.beta2);
  const auto kept = all(1 - u.rate * u.weight_decay), share = all(u.average_weight);
  const auto pace = all(u.rate / (1 - std::pow(u.beta1, u.step)));
  const auto widening = all(1 / std::sqrt(1 - std::pow(u.beta2, u.step)));
  for (std::int64_t at = 0; at < u.count; at += lanes) {
    const std::int64_t left = u.count - at;
    const auto load = [&](const float* from) HWY_ATTR {
      return left >= lanes ? hn::LoadU(tag, from + at) : hn::LoadN(tag, from + at, left);
    };
    const auto store = [&](auto values, float* to) HWY_ATTR {
      left >= lanes ? hn::StoreU(values, tag, to + at) : hn::StoreN(values, tag, to + at, left);
      return values;
    };
    auto x = load(u.value);
    if (u.gradient != nullptr && u.second != nullptr) {
      const auto g = load(u.gradient) * scale;
      const auto first = store(hn::MulAdd(rest1, g - load(u.first), load(u.first)), u.first);
      const auto second = store(hn::MulAdd(rest2 * g, g, beta2 * load(u.second)), u.second);
      x = store(hn::NegMulAdd(pace, first / hn::MulAdd(hn::Sqrt(second), widening, eps), x * kept),
                u.value);
    } else if (u.gradient != nullptr) {
      auto g = hn::MulAdd(decay, x, load(u.gradient) * scale);
      if (u.first != nullptr) {
        const auto momentum = store(hn::MulAdd(beta1, load(u.first), g), u.first);
        g = u.nesterov ? hn::MulAdd(beta1, momentum, g) : momentum;
      }
      x = store(hn::NegMulAdd(rate, g, x), u.value);
    }
    if (u.average != nullptr)
      store(u.average_weight == 1 ? x : hn::MulAdd(share, x - load(u.average), load(u.average)),
            u.average);
  }
}

}  // namespace
}  // namespace trainyard::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainyard::cpu {

HWY_EXPORT(Step);

void update(const Update& given) { HWY_DYNAMIC_DISPATCH(Step)(given); }

void limit_instructions() {
#if HWY_ARCH_X86 && !defined(HWY_COMPILE_ONLY_STATIC)
  const char* limit = std::getenv("ATEN_CPU_CAPABILITY");
  // A better instruction set has a lower bit.
  if (limit != nullptr && std::string_view(limit) == "avx2") hwy::DisableTargets(HWY_AVX2 - 1);
  if (limit != nullptr && std::string_view(limit) == "default") hwy::DisableTargets(HWY_SSE2 - 1);
#endif
}

}  // namespace trainyard::cpu
#endif
