#include <trainyard/device.hpp>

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

Packing::Packing(const at::Tensor& real) : shape_{real.size(0), real.size(1)} {
  const at::Tensor known = on_host(real).to(at::kBool);
  const at::Tensor& lengths = lengths_ = known.sum(1);
  const at::Tensor ends = lengths.masked_select(lengths > 0).cumsum(0, at::kInt);
  starts_ = upload(at::constant_pad_nd(ends, {1, 0}), real.device());
  longest_ = lengths.numel() > 0 ? lengths.max().item<std::int64_t>() : 0;
  if (known.all().item<bool>()) return;
  const at::Tensor aligned = at::arange(shape_[1]) < lengths.unsqueeze(1);
  map_ = map_of(known, real.device());
  aligned_map_ = aligned.equal(known) ? map_ : map_of(aligned, real.device());
}

bool Packing::is_worthwhile(const at::Tensor& real) {
  const at::Tensor known = on_host(real);
  return known.any().item<bool>() && (real.is_cuda() || !known.all().item<bool>());
}

at::Tensor Packing::pack(const at::Tensor& padded) const { return pack(padded, map_); }
at::Tensor Packing::unpack(const at::Tensor& packed) const { return unpack(packed, map_); }

at::Tensor Packing::pack(const at::Tensor& padded, const std::optional<RowMap>& map) {
  const at::Tensor rows = padded.flatten(0, 1);
  return (map ? move_rows(rows, *map) : rows).unsqueeze(0);
}

at::Tensor Packing::unpack(const at::Tensor& packed, const std::optional<RowMap>& map) const {
  const at::Tensor rows = packed.squeeze(0);
  return (map ? move_rows(rows, map->inverse()) : rows).unflatten(0, shape_);
}

at::Tensor Packing::attend_causally(const at::Tensor& queries, const at::Tensor& keys,
                                    const at::Tensor& values, double dropout) const {
  return attend(queries, keys, values, {.causal = true, .dropout = dropout});
}

at::Tensor Packing::attend(const at::Tensor& queries, const at::Tensor& keys,
                           const at::Tensor& values, Visibility visibility) const {
  const at::Tensor flashed = flash_attend(queries, keys, values, {starts_, longest_}, visibility);
  if (flashed.defined()) return flashed;
  // With all padding at the rows' ends, no causal token sees it. An empty row sees its first place.
  if (!visibility.causal && aligned_map_) {
    visibility.mask =
        upload(at::arange(shape_[1]) < lengths_.clamp_min(1).view({-1, 1, 1, 1}), queries.device());
  }
  return pack(layers::attend(unpack(queries, aligned_map_), unpack(keys, aligned_map_),
                             unpack(values, aligned_map_), visibility),
              aligned_map_);
}

}  // namespace trainyard::layers
