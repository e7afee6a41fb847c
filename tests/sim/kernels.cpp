// Allocation, copies, and the operators that only CUDA has, apart from attention.
#include <ATen/EmptyTensor.h>
#include <ATen/native/GroupedMMUtils.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/strides.h>

#include "launch.hpp"

namespace trainyard::sim {
namespace {

template <class T>
using Maybe = std::optional<T>;

constexpr c10::DispatchKeySet kCuda(c10::DispatchKey::CUDA);

at::Tensor empty(at::IntArrayRef sizes, Maybe<at::ScalarType> dtype, Maybe<at::Layout> /*layout*/,
                 Maybe<at::Device> device, Maybe<bool> /*pinned*/, Maybe<at::MemoryFormat> format) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, device_allocator(), kCuda, c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         Maybe<at::ScalarType> dtype, Maybe<at::Layout> /*layout*/,
                         Maybe<at::Device> device, Maybe<bool> /*pinned*/) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, device_allocator(), kCuda,
                                           c10::dtype_or_default(dtype));
}

// Unless the host's side is pinned and dense, CUDA goes through a pageable buffer.
bool is_direct(const at::Tensor& host, const at::Tensor& device) {
  return is_pinned(host.const_data_ptr()) && host.is_non_overlapping_and_dense() &&
         host.sizes() == device.sizes() &&
         (host.strides() == device.strides() || host.is_contiguous());
}

void upload(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  Launch launch("upload");
  const at::Tensor target = launch.on_cpu(to, Access::write);
  if (!is_direct(from, to)) {
    forbid_in_capture("an upload from pageable memory");
    count(Count::pageable_uploads, c10::str("upload of ", from.scalar_type()));
  } else if (non_blocking) {
    begin_upload(launch.moment(), from);
  }
  if (!is_skipped(target)) target.copy_(from);
  if (!non_blocking) synchronize(launch.moment().stream, "a blocking upload");
}

void download(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  Launch launch("download");
  const at::Tensor source = launch.on_cpu(from);
  if (non_blocking && is_direct(to, from)) return begin_download(launch.moment(), to, source);
  synchronize(launch.moment().stream, "a blocking download");
  to.copy_(source);
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.numel() == 0 || to.is_same(from)) return to;
  if (from.is_cpu()) {
    upload(to, from, non_blocking);
  } else if (to.is_cpu()) {
    download(to, from, non_blocking);
  } else {
    Launch writing(to.dtype() == from.dtype() ? "copy" : "cast");
    Launch reading("copy", 0);  // It may be on another device.
    const at::Tensor target = writing.on_cpu(to, Access::write), source = reading.on_cpu(from);
    if (!is_skipped(target)) target.copy_(source);
  }
  if (is_capturing()) {
    add_to_graph([to = remembered(to), from = remembered(from), non_blocking]() mutable {
      copy(to, from, non_blocking);
    });
  }
  return to;
}

// It draws what the CPU's dropout would.
void dropout(Call& call) {
  const at::Tensor x = call.launch.on_cpu(call["input"].toTensor());
  const double kept = call["train"].toOptional<bool>() == false ? 1 : 1 - call["p"].toDouble();
  const at::Tensor mask =
      at::empty_like(x).bernoulli_(kept, cpu_generator(call["input"].toTensor().device()));
  call.give({x * (mask / (kept > 0 ? kept : 1)), mask.to(at::kBool)});
}

void rms_norm(Call& call) {
  const at::ScalarType dtype = call["input"].toTensor().scalar_type();
  const at::Tensor x = call.wide("input");
  const at::Tensor weight = call.wide("weight");
  if (weight.defined() && call["weight"].toTensor().scalar_type() != dtype)
    refuse("_fused_rms_norm mixes types");
  std::vector<std::int64_t> last(call["normalized_shape"].toListRef().size());
  std::iota(last.begin(), last.end(), -std::ssize(last));
  if (!call.has("grad_out")) {
    const double eps =
        call["eps"].toOptional<double>().value_or(std::numeric_limits<float>::epsilon());
    const at::Tensor scale = (x.square().mean(last, true) + eps).rsqrt();
    return call.give({(weight.defined() ? x * scale * weight : x * scale).to(dtype), scale});
  }
  const at::Tensor scale = call.wide("rstd");
  const at::Tensor unit = x * scale;
  const at::Tensor dy = call.wide("grad_out");
  const at::Tensor dunit = weight.defined() ? dy * weight : dy;
  call.give({((dunit - unit * (dunit * unit).mean(last, true)) * scale).to(dtype),
             weight.defined() ? (dy * unit).sum_to_size(weight.sizes()).to(dtype) : weight});
}

void batch_norm_stats(Call& call) {
  const auto [variance, mean] =
      at::var_mean(call.wide("input").transpose(0, 1).flatten(1), 1, /*unbiased=*/false);
  call.give({mean, (variance + call["eps"].toDouble()).rsqrt()});
}

// mm and addmm from 16 bits to float32.
void widening_product(Call& call) {
  const bool adds = call.has("mat1");
  const char* first = adds ? "mat1" : "self";
  if (call[first].toTensor().dtype() != call["mat2"].toTensor().dtype())
    refuse(call.schema.name() + " mixes types");
  const at::Tensor a = call.wide(first);
  const at::Tensor b = call.wide("mat2");
  if (is_skipped(a) || is_skipped(b)) {
    if (adds) call.wide("self");
    const std::array sizes{a.size(0), b.size(1)};
    return call.give({call.has("out") ? call.launch.on_cpu(call["out"].toTensor(), Access::write)
                                      : blank(sizes, c10::contiguous_strides(sizes), at::kFloat)});
  }
  const at::Tensor product =
      adds ? at::addmm(call.wide("self"), a, b, call["beta"].toScalar(), call["alpha"].toScalar())
           : a.mm(b);
  call.give({call.has("out")
                 ? call.launch.on_cpu(call["out"].toTensor(), Access::write).copy_(product)
                 : product.to(call["out_dtype"].toScalarType())});
}

// In any other type, CUDA reads the groups' ends back and multiplies them one by one.
void grouped_product(Call& call) {
  const at::Tensor left = call["self"].toTensor(), right = call["mat2"].toTensor();
  at::native::_grouped_mm_validate_inputs(left, right, call["offs"].toTensor(), {}, {});
  const at::Tensor a = call.wide("self"), b = call.wide("mat2"), ends = call.wide("offs");
  if (left.scalar_type() != at::kBFloat16) synchronize(call.launch.moment().stream, "_grouped_mm");
  std::vector<at::Tensor> parts;
  for (std::int64_t begin = 0, i = 0; i < ends.numel(); ++i) {
    const std::int64_t end = ends[i].item<int>();
    if (end <= begin || end % 8 != 0)
      refuse("_grouped_mm needs groups of whole multiples of 16 bytes");
    parts.push_back(b.dim() == 3 ? a.slice(0, begin, end).mm(b[i])
                                 : a.slice(1, begin, end).mm(b.slice(0, begin, end)));
    begin = end;
  }
  call.give({(b.dim() == 3 ? at::cat(parts) : at::stack(parts)).to(left.scalar_type())});
}

}  // namespace

void install_kernels(torch::Library& aten) {
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("copy_", TORCH_FN(copy));
  aten.impl("record_stream", [](at::Tensor& tensor, c10::Stream stream) {
    record_stream(tensor.storage().data(), stream);
  });
  offer<dropout>(aten, {"native_dropout"});
  offer<rms_norm>(aten, {"_fused_rms_norm", "_fused_rms_norm_backward"});
  offer<grouped_product>(aten, {"_grouped_mm"});
  offer<batch_norm_stats>(aten, {"batch_norm_stats"});
  offer<widening_product>(aten, {"mm.dtype", "mm.dtype_out", "addmm.dtype", "addmm.dtype_out"});
}

}  // namespace trainyard::sim
