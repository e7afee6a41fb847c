#include "launch.hpp"

namespace trainyard::sim {

at::Tensor tensor_over(c10::Storage storage, const at::Tensor& like, c10::DispatchKey key) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                      like.storage_offset());
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

c10::IValue with_each_tensor(const c10::IValue& value,
                             c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  const auto changed = [&](const at::Tensor& one) { return one.defined() ? change(one) : one; };
  if (value.isTensor()) return changed(value.toTensor());
  if (value.isTensorList()) {
    c10::List<at::Tensor> list;
    for (const at::Tensor& one : value.toTensorVector()) list.push_back(changed(one));
    return list;
  }
  if (!value.isOptionalTensorList()) return value;
  c10::List<std::optional<at::Tensor>> list;
  for (const c10::IValue& one : value.toListRef())
    list.push_back(one.isTensor() ? std::optional(changed(one.toTensor())) : std::nullopt);
  return list;
}

bool is_skipped(const at::Tensor& tensor) {
  return is_dry() && tensor.is_floating_point() && tensor.numel() > (1 << 20);
}

at::Tensor blank(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
  const std::size_t bytes =
      at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
  return at::empty(0, dtype).set_(untouched_zeros(bytes), 0, sizes, strides);
}

Launch::Launch(std::string name, std::int64_t launches) : name_(std::move(name)) {
  if (launches > 0) count(Count::ops, name_, launches);
}

const Moment& Launch::moment(std::optional<at::Device> device) {
  if (!moment_) moment_ = enqueue(current_stream(device.value_or(at::kCUDA)));
  if (device && resolved(*device) != moment_->stream.device())
    refuse(c10::str(name_, " mixes tensors on ", moment_->stream.device(), " and ", *device));
  return *moment_;
}

at::Tensor Launch::on_cpu(const at::Tensor& tensor, Access access, int passes) {
  if (!tensor.defined()) return tensor;
  if (!tensor.is_cuda())
    refuse(c10::str(name_, " mixes devices: a tensor of ", tensor.sizes(), " is on the CPU"));
  const c10::Storage& storage = tensor.storage();
  const std::size_t first = tensor.storage_offset() * tensor.itemsize();
  const std::size_t extent =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  if (extent > 0 && first + extent > storage.nbytes())
    refuse(c10::str(name_, " uses a tensor of ", tensor.sizes(), " whose memory was released"));
  touch(static_cast<const char*>(storage.data()) + first, extent, access, moment(tensor.device()),
        name_);
  count(Count::bytes_moved, name_,
        passes * static_cast<std::int64_t>(std::min(extent, tensor.nbytes())));

  for (const auto& twin : tensors_) {
    if (twin.device.is_same(tensor)) return twin.cpu;
  }
  // Tensors that share memory must do so on the CPU too, for the kernels' checks of overlap.
  auto shared = std::ranges::find_if(
      storages_, [&](const auto& twin) { return twin.device.is_alias_of(storage); });
  if (shared == storages_.end()) {
    shared = storages_.insert(
        shared,
        {storage, c10::Storage({}, storage.nbytes(), {host_address(storage.data()), at::kCPU},
                               at::getCPUAllocator(), /*resizable=*/true)});
  }
  tensors_.push_back({tensor, tensor_over(shared->cpu, tensor, c10::DispatchKey::CPU)});
  return tensors_.back().cpu;
}

at::Tensor Launch::on_device(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  for (const auto& twin : tensors_) {
    if (twin.cpu.is_same(tensor)) return twin.device;
  }
  for (const auto& twin : storages_) {
    if (twin.cpu.is_alias_of(tensor.storage()))
      return tensor_over(twin.device, tensor, c10::DispatchKey::CUDA);
  }
  count(Count::bytes_moved, name_, static_cast<std::int64_t>(tensor.nbytes()));
  storages_.push_back({c10::Storage({}, tensor.storage().nbytes(),
                                    adopt(tensor.storage(), moment().stream.device()),
                                    device_allocator(), /*resizable=*/true),
                       tensor.storage()});
  return tensor_over(storages_.back().device, tensor, c10::DispatchKey::CUDA);
}

void Launch::update_shapes() {
  for (auto& [device, cpu] : storages_) {
    if (cpu.data() == host_address(device.data())) continue;
    device.set_data_ptr_noswap(adopt(cpu, device.device()));
    device.set_nbytes(cpu.nbytes());
  }
  for (const auto& [device, cpu] : tensors_) {
    if (device.sizes() == cpu.sizes() && device.strides() == cpu.strides()) continue;
    device.unsafeGetTensorImpl()->set_sizes_and_strides(cpu.sizes(), cpu.strides(),
                                                        cpu.storage_offset());
  }
}

Call::Call(const c10::OperatorHandle& op, torch::jit::Stack* stack)
    : schema(op.schema()), launch(schema.name().substr(std::strlen("aten::"))), stack_(stack) {
  for (std::size_t i = schema.arguments().size(); i-- > 0;)
    arguments_[schema.arguments()[i].name()] = torch::jit::pop(*stack);
}

at::Tensor Call::wide(const std::string& name) {
  if (!has(name) || !arguments_[name].isTensor()) return {};
  const at::Tensor tensor = launch.on_cpu(arguments_[name].toTensor());
  return tensor.defined() && has_16_bits(tensor) && !is_skipped(tensor) ? tensor.to(at::kFloat)
                                                                        : tensor;
}

void Call::give(const std::vector<at::Tensor>& first,
                const std::map<std::string, at::Tensor>& by_name) {
  for (std::size_t i = 0; i < schema.returns().size(); ++i) {
    const c10::Argument& result = schema.returns()[i];
    if (result.type()->kind() != c10::TypeKind::TensorType) {
      stack_->emplace_back(0);
    } else if (i < first.size()) {
      stack_->emplace_back(launch.on_device(first[i]));
    } else {
      const auto named = by_name.find(result.name());
      stack_->emplace_back(launch.on_device(named != by_name.end() ? named->second : at::empty(0)));
    }
  }
}

}  // namespace trainyard::sim
