#include "graph/weights.hpp"

#include "config/globs.hpp"

namespace trainyard::host {
namespace {

constexpr std::int64_t kGatherElements = 4 << 20;

// Autograd keeps the tensors that it saved, so their memory can come and go only underneath them.
void resize_storage(const at::Tensor& tensor, std::size_t bytes) {
  c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
  storage->set_data_ptr_noswap(storage->allocator()->allocate(bytes));
  storage->set_nbytes(bytes);
}

void cast(Parameter& parameter, at::ScalarType dtype, const Sharding& sharding) {
  const at::Tensor& tensor = parameter.tensor;
  if (parameter.transient) {
    parameter.share = parameter.share.to(dtype);
    tensor.set_data(
        at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().dtype(dtype)));
    resize_storage(tensor, 0);
  } else {
    tensor.set_data(tensor.variable_data().to(dtype));
    parameter.share = sharding.share_of(flat(tensor));
  }
}

}  // namespace

Weights::Weights(Group& group, Shard mode, at::Device device) : group_(group), device_(device) {
  if (mode != Shard::none && group.size() > 1) sharding_ = {mode, group.size(), group.rank()};
}

Parameter& Weights::add(const at::Tensor& tensor, bool transient) {
  const bool copy = transient || !tensor.is_non_overlapping_and_dense();
  if (copy || tensor.device() != device_) {
    tensor.set_data(tensor.variable_data().to(device_, tensor.scalar_type(), false, true));
  }
  Parameter& parameter = all_.emplace_back();
  parameter.tensor = tensor;
  parameter.transient = transient;
  parameter.share = sharding_.share_of(flat(tensor));
  if (transient) {
    parameter.share = parameter.share.clone();
    resize_storage(tensor, 0);
  }
  by_tensor_[tensor.unsafeGetTensorImpl()] = &parameter;
  return parameter;
}

Block Weights::declare_block(const Tensors& tensors) {
  const auto number = static_cast<int>(blocks_.size());
  std::vector<Parameter*>& block = blocks_.emplace_back();
  for (const at::Tensor& tensor : tensors) {
    if (const auto known = by_tensor_.find(tensor.unsafeGetTensorImpl());
        known != by_tensor_.end()) {
      if (known->second->block == number) continue;
      throw Error("a parameter of shape ", tensor.sizes(),
                  " is declared in two blocks; to share weights, run one block twice");
    }
    block.push_back(&add(tensor, sharding_.mode == Shard::parameters));
    block.back()->block = number;
  }
  return static_cast<Block>(number);
}

void Weights::adopt(const std::string& node, const Staged<Model>& model, const Value& table,
                    std::optional<at::ScalarType> frozen_dtype) {
  const bool all_frozen = table["freeze"] == true;
  Globs freeze(table["freeze"].is_list() ? table["freeze"] : Value(), model.key() + ".freeze");
  const std::size_t first = named_.size();
  for (const auto& [name, tensor] : model.call(&Model::weights)) {
    const auto known = by_tensor_.find(tensor.unsafeGetTensorImpl());
    Parameter& parameter = known != by_tensor_.end() ? *known->second : add(tensor, false);
    const std::string full_name = fmt::format("{}.{}", node, name);
    if (parameter.name.empty()) {
      parameter.name = full_name;
      named_.push_back(&parameter);
    } else {
      parameter.aliases.push_back(full_name);
    }
    const bool frozen = freeze.matches(name, tensor.dim()) || all_frozen;
    parameter.trains &= !frozen && tensor.requires_grad();
  }
  if (named_.size() != all_.size()) {
    throw Error(model.key(), ": a tensor given to declare_block is not among the model's weights");
  }
  Faults faults;
  freeze.report_unused(faults);
  faults.raise();

  bool any_trains = false;
  for (Parameter* parameter : std::span(named_).subspan(first)) {
    parameter->tensor.set_requires_grad(parameter->trains);
    any_trains |= parameter->trains;
    if (frozen_dtype && !parameter->trains && parameter->tensor.dim() > 1 &&
        parameter->tensor.scalar_type() == at::kFloat) {
      cast(*parameter, *frozen_dtype, sharding_);
    }
  }
  for (const auto& [name, tensor] : model.call(&Model::statistics)) {
    if (tensor.device() != device_) tensor.set_data(tensor.to(device_));
    buffers_.push_back({fmt::format("{}.{}", node, name), tensor});
    if (any_trains || (!all_frozen && named_.size() == first))
      live_buffers_.push_back(buffers_.back());
  }
}

std::vector<Parameter*> Weights::trainable() const {
  std::vector<Parameter*> found;
  std::ranges::copy_if(named_, std::back_inserter(found), &Parameter::trains);
  return found;
}

Pieces Weights::pieces() const {
  Pieces pieces;
  for (const Parameter* parameter : named_)
    pieces.push_back({parameter->name, parameter->share, parameter});
  pieces.insert(pieces.end(), buffers_.begin(), buffers_.end());
  return pieces;
}

Pieces Weights::changing() const {
  Pieces pieces;
  for (const Parameter* parameter : trainable())
    pieces.push_back({parameter->name, parameter->share, parameter});
  pieces.insert(pieces.end(), live_buffers_.begin(), live_buffers_.end());
  return pieces;
}

at::Tensor Weights::whole(const Piece& piece) {
  if (piece.layout == nullptr) return piece.local;
  const at::Tensor& like = piece.layout->tensor;
  if (sharding_.parts == 1) return shaped(piece.local, like);
  const at::Tensor rows = at::empty({sharding_.parts, sharding_.chunk(like.numel())},
                                    piece.local.options().device(device_));
  rows[sharding_.part].narrow(0, 0, piece.local.numel()).copy_(piece.local);
  group_.all_gather(rows);
  return shaped(rows, like);
}

void Weights::assign(const Piece& piece, const at::Tensor& whole) const {
  piece.local.variable_data().copy_(
      piece.layout == nullptr ? whole : sharding_.share_of(flat_like(whole, piece.layout->tensor)));
}

void Weights::gather(const std::vector<Parameter*>& parameters) {
  // Small parameters travel together; a batch has one type, and a size that bounds its buffer.
  for (std::size_t begin = 0, end = 0; begin < parameters.size(); begin = end) {
    const auto options = parameters[begin]->share.options();
    std::vector<std::int64_t> offsets{0};
    while (end < parameters.size() && parameters[end]->share.dtype() == options.dtype() &&
           offsets.back() * sharding_.parts < kGatherElements) {
      offsets.push_back(offsets.back() + sharding_.chunk(parameters[end++]->tensor.numel()));
    }
    const at::Tensor rows = at::empty({sharding_.parts, offsets.back()}, options);
    for (std::size_t i = begin; i < end; ++i) {
      const at::Tensor& share = parameters[i]->share;
      rows[sharding_.part].narrow(0, offsets[i - begin], share.numel()).copy_(share);
    }
    group_.all_gather(rows);
    for (std::size_t i = begin; i < end; ++i) {
      const at::Tensor& tensor = parameters[i]->tensor;
      if (parameters[i]->transient) resize_storage(tensor, tensor.nbytes());
      Sharding::pair_up(
          flat(tensor), rows.slice(1, offsets[i - begin], offsets[i - begin + 1]),
          [](const at::Tensor& elements, const at::Tensor& place) { elements.copy_(place); });
    }
  }
}

void Weights::release(const std::vector<Parameter*>& parameters) {
  for (const Parameter* parameter : parameters) {
    if (parameter->transient) resize_storage(parameter->tensor, 0);
  }
}

void Weights::gather_resident(bool frozen_too) {
  std::vector<Parameter*> resident;
  std::ranges::copy_if(named_, std::back_inserter(resident), [&](const Parameter* p) {
    return !p->transient && (p->trains || frozen_too);
  });
  gather(resident);
}

void Weights::spread_updates() {
  if (sharding_.parts > 1) gather_resident(false);
}

void Weights::synchronize() {
  if (sharding_.parts > 1) {
    gather_resident(true);
  } else {
    for (const Parameter* parameter : named_) group_.broadcast(parameter->share);
  }
  share_buffers();
}

void Weights::share_buffers() {
  for (const Piece& buffer : live_buffers_) group_.broadcast(buffer.local);
}

std::vector<WeightPair> Weights::add_set(const std::string& name) {
  if (toml_key(name) != name || name == kLiveWeights || sets_.contains(name)) {
    throw Error("a weight set cannot be named '", name,
                "': use letters, digits, _ and -, each name once, and not ", kLiveWeights);
  }
  std::vector<WeightPair> pairs;
  Pieces& copies = sets_[name] = changing();
  for (Piece& piece : copies) {
    pairs.push_back({piece.name, piece.local, piece.local.clone(), piece.layout != nullptr});
    piece.local = pairs.back().copy;
  }
  return pairs;
}

void Weights::exchange(const Pieces& copies) {
  const Pieces live = changing();
  for (std::size_t i = 0; i < live.size(); ++i) {
    const at::Tensor kept = live[i].local.clone();
    live[i].local.copy_(copies[i].local);
    copies[i].local.copy_(kept);
  }
  spread_updates();
}

void Weights::with_set(const std::string& name, const std::function<void()>& body) {
  const auto set = sets_.find(name);
  if (!name.empty() && set == sets_.end())
    throw Error("no callback keeps a weight set '", name, "'");
  if (!name.empty()) exchange(set->second);
  share_buffers();
  body();
  if (!name.empty()) exchange(set->second);
}

Snapshot::Snapshot(const Pieces& pieces) {
  for (const Piece& piece : pieces)
    saved_.emplace_back(piece.local.variable_data(), piece.local.clone());
}

void Snapshot::restore() const {
  for (const auto& [tensor, contents] : saved_) tensor.copy_(contents);
}

void Snapshot::restore_unless(const at::Tensor& keep) {
  for (auto& [tensor, contents] : saved_) at::where_out(tensor, keep, tensor, contents);
}

}  // namespace trainyard::host
