#include "gpu_attention.hpp"

#include <ATen/SDPBackend.h>

#include "kernel_calls.hpp"

namespace trainyard::layers {
namespace {

// cuDNN's attention is the fastest on recent GPUs, but it takes up to 0.4 s to plan each new shape.
class CudnnOnlyIf {
 public:
  explicit CudnnOnlyIf(bool shapes_recur) {
    at::globalContext().setSDPUseCuDNN(before_ && shapes_recur);
  }
  CudnnOnlyIf(const CudnnOnlyIf&) = delete;
  CudnnOnlyIf& operator=(const CudnnOnlyIf&) = delete;
  ~CudnnOnlyIf() { at::globalContext().setSDPUseCuDNN(before_); }

 private:
  bool before_ = at::globalContext().userEnabledCuDNNSDP();
};

bool suits_flash(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                 double dropout) {
  const CudnnOnlyIf guard(false);
  return at::_fused_sdp_choice(queries.transpose(1, 2), keys.transpose(1, 2),
                               values.transpose(1, 2), {}, dropout, /*is_causal=*/false, {},
                               /*enable_gqa=*/true) ==
         static_cast<std::int64_t>(at::SDPBackend::flash_attention);
}

}  // namespace

at::Tensor attend_with_aten(const at::Tensor& queries, at::Tensor keys, at::Tensor values,
                            const Visibility& visibility) {
  const bool masked = visibility.mask.defined();
  // Flash attention takes no mask and no float32, and the efficient kernel no grouped keys.
  if (const std::int64_t group = queries.size(2) / keys.size(2);
      queries.is_cuda() && group > 1 &&
      (masked || !suits_flash(queries, keys, values, visibility.dropout))) {
    for (at::Tensor* part : {&keys, &values})
      *part = part->unsqueeze(3).expand({-1, -1, -1, group, -1}).flatten(2, 3);
  }
  // Masked batches vary in length, and a single query means that text is being generated.
  const CudnnOnlyIf guard(!masked && queries.size(1) > 1);
  return at::scaled_dot_product_attention(
             queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2),
             dense(visibility.mask), visibility.dropout, visibility.causal && !masked, std::nullopt,
             /*enable_gqa=*/keys.size(2) != queries.size(2))
      .transpose(1, 2)
      .flatten(2);
}

at::Tensor flash_attend(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                        const Ragged& ragged, const Visibility& visibility) {
  if (!queries.is_cuda() || ragged.longest < 2 || queries.size(3) % 8 != 0 ||
      visibility.mask.defined() || visibility.cap > 0 ||
      !suits_flash(queries, keys, values, visibility.dropout))
    return {};
  std::optional<std::int64_t> before, after;
  if (visibility.window > 0 && visibility.window < ragged.longest) {
    before = visibility.window - 1;
    after = visibility.causal ? 0 : ragged.longest;
  }
  const auto results = at::_flash_attention_forward(
      queries.squeeze(0), keys.squeeze(0), values.squeeze(0), ragged.starts, ragged.starts,
      ragged.longest, ragged.longest, visibility.dropout, visibility.causal,
      /*return_debug_mask=*/false, /*scale=*/{}, before, after);
  return std::get<0>(results).flatten(1).unsqueeze(0);
}

}  // namespace trainyard::layers
