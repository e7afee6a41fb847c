#include <trainyard/device.hpp>

#include "cpu_attention.hpp"
#include "gpu_attention.hpp"
#include "trainyard/layers/attention.hpp"

namespace trainyard::layers {
namespace {

// From the true places of `real`, which is on the CPU, to rows one after another.
RowMap map_of(const at::Tensor& real, at::Device device) {
  const at::Tensor flat = real.flatten();
  return {upload(flat.nonzero(), device), upload((flat.cumsum(0) * flat - 1).unsqueeze(1), device)};
}

}  // namespace

Packing::Packing(const at::Tensor& real)
    : Packing(on_host(real).to(at::kBool), {}, real.device()) {}

Packing::Packing(const at::Tensor& real, const at::Tensor& lengths, at::Device device)
    : lengths_(lengths.defined() ? lengths : real.sum(1)),
      longest_(lengths_.numel() > 0 ? lengths_.max().item<std::int64_t>() : 0),
      shape_{real.size(0), real.size(1)},
      aligned_shape_{lengths_.numel(), lengths.defined() ? longest_ : shape_[1]} {
  const at::Tensor ends = lengths_.masked_select(lengths_ > 0).cumsum(0, at::kInt);
  starts_ = upload(at::constant_pad_nd(ends, {1, 0}), device);
  if (!real.all().item<bool>()) map_ = map_of(real, device);
  const at::Tensor aligned = at::arange(aligned_shape_[1]) < lengths_.unsqueeze(1);
  if (!aligned.all().item<bool>())
    aligned_map_ = aligned.equal(real) ? map_ : map_of(aligned, device);
}

Packing Packing::of_segments(const at::Tensor& segments) {
  const at::Tensor known = on_host(segments), real = known != 0;
  const at::Tensor begins = known != at::constant_pad_nd(known, {1, -1});
  const at::Tensor texts = (begins & real).flatten().cumsum(0).masked_select(real.flatten()) - 1;
  return {real, texts.bincount(), segments.device()};
}

bool Packing::is_worthwhile(const at::Tensor& real) {
  const at::Tensor known = on_host(real);
  return known.any().item<bool>() && (real.is_cuda() || !known.all().item<bool>());
}

at::Tensor Packing::pack(const at::Tensor& padded) const { return pack(padded, map_); }
at::Tensor Packing::unpack(const at::Tensor& packed) const { return unpack(packed, map_, shape_); }

at::Tensor Packing::pack(const at::Tensor& padded, const std::optional<RowMap>& map) {
  const at::Tensor rows = padded.flatten(0, 1);
  return (map ? move_rows(rows, *map) : rows).unsqueeze(0);
}

at::Tensor Packing::unpack(const at::Tensor& packed, const std::optional<RowMap>& map,
                           at::IntArrayRef shape) {
  const at::Tensor rows = packed.squeeze(0);
  return (map ? move_rows(rows, map->inverse()) : rows).unflatten(0, shape);
}

at::Tensor Packing::attend_causally(const at::Tensor& queries, const at::Tensor& keys,
                                    const at::Tensor& values, double dropout) const {
  return attend(queries, keys, values, {.causal = true, .dropout = dropout});
}

at::Tensor Packing::attend(const at::Tensor& queries, const at::Tensor& keys,
                           const at::Tensor& values, Visibility visibility) const {
  const at::Tensor flashed = flash_attend(queries, keys, values, {starts_, longest_}, visibility);
  if (flashed.defined()) return flashed;
  if (queries.is_cpu() && aligned_map_ &&
      (visibility.causal || on_cpu::can_attend({queries, keys, values}, visibility)))
    return attend_texts(
        queries, keys, values,
        {lengths_.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(lengths_.numel())},
        visibility);
  // With all padding at the rows' ends, no causal token sees it. An empty row sees its first place.
  if (!visibility.causal && aligned_map_) {
    visibility.mask =
        upload(at::arange(aligned_shape_[1]) < lengths_.clamp_min(1).view({-1, 1, 1, 1}),
               queries.device());
  }
  const auto in_rows = [&](const at::Tensor& packed) {
    return unpack(packed, aligned_map_, aligned_shape_);
  };
  return pack(layers::attend(in_rows(queries), in_rows(keys), in_rows(values), visibility),
              aligned_map_);
}

}  // namespace trainyard::layers
