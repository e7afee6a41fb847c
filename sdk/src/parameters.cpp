#include "trainyard/parameters.hpp"

#include <ATen/ATen.h>
#include <c10/util/strides.h>
#include <torch/csrc/autograd/variable.h>

#include "trainyard/device_update.hpp"

namespace trainyard {
namespace {

struct Attached final : c10::BackendMeta {
  c10::intrusive_ptr<BackendMeta> clone(
      const c10::intrusive_ptr<BackendMeta>& /*self*/) const override {
    return {};
  }

  Companion companion;
};

// One view over dense pieces that follow each other in memory, or an undefined tensor.
at::Tensor joined_view(const Tensors& pieces, const Tensors& weights) {
  const at::Tensor& first = pieces.front();
  at::DimVector shape(weights.front().sizes());
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    if (!pieces[i].is_alias_of(first) || !weights[i].is_contiguous() ||
        !weights.front().is_contiguous() ||
        pieces[i].storage_offset() != pieces[i - 1].storage_offset() + pieces[i - 1].numel())
      return {};
    shape[0] += weights[i].size(0);
  }
  return pieces.size() == 1 ? first.as_strided(shape, weights.front().strides())
                            : first.as_strided(shape, c10::contiguous_strides(shape));
}

at::Tensor elements_of(const at::Tensor& weight) {
  return weight.variable_data().as_strided({weight.numel()}, {1});
}

// Those that are first asked for together get their copies side by side.
at::Tensor kept_copy(const Tensors& weights, at::ScalarType dtype) {
  std::vector<Companion*> companions;
  std::int64_t missing = 0;
  for (const at::Tensor& weight : weights) {
    Companion* companion = companions.emplace_back(Companion::of(weight));
    if (companion == nullptr || companion->copy_type != dtype) return {};
    if (!companion->copy.defined()) missing += weight.numel();
  }
  at::Tensor room =
      missing > 0 ? at::empty({missing}, weights.front().options().dtype(dtype)) : at::Tensor();
  Tensors copies;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    Companion& companion = *companions[i];
    const bool is_new = !companion.copy.defined();
    if (is_new) {
      companion.copy = room.narrow(0, 0, weights[i].numel()).variable_data();
      room = room.slice(0, weights[i].numel());
    }
    const std::int64_t version = weights[i]._version();
    if (std::exchange(companion.version, version) != version || is_new)
      companion.copy.copy_(elements_of(weights[i]));
    copies.push_back(companion.copy);
  }
  return joined_view(copies, weights);
}

}  // namespace

DeviceOptimizer::~DeviceOptimizer() = default;
std::optional<at::ScalarType> DeviceOptimizer::slot_type() const { return std::nullopt; }
Averages::~Averages() = default;
GradientSink::~GradientSink() = default;

Companion* Companion::of(const at::Tensor& parameter) {
  auto* attached = dynamic_cast<Attached*>(parameter.unsafeGetTensorImpl()->get_backend_meta());
  return attached != nullptr ? &attached->companion : nullptr;
}

Companion& Companion::attach(const at::Tensor& parameter) {
  if (of(parameter) == nullptr)
    parameter.unsafeGetTensorImpl()->set_backend_meta(c10::make_intrusive<Attached>());
  return *of(parameter);
}

at::Tensor working_copy(const Tensors& weights, at::ScalarType dtype) {
  const at::NoGradGuard no_gradients;
  if (at::Tensor kept = kept_copy(weights, dtype); kept.defined()) return kept;
  return (weights.size() == 1 ? weights.front().detach() : at::cat(weights)).to(dtype);
}

std::optional<GradientPlace> claim_gradient(const Tensors& weights) {
  Tensors places;
  bool adds = false;
  for (const at::Tensor& weight : weights) {
    const Companion* companion = Companion::of(weight);
    // A hook on a parameter has to see its gradient.
    if (companion == nullptr || companion->sink == nullptr ||
        !torch::autograd::impl::hooks(weight).empty())
      return std::nullopt;
    const GradientPlace place = companion->sink->place_of(companion->number);
    if (!place.tensor.defined() || (!places.empty() && place.adds != adds)) return std::nullopt;
    places.push_back(place.tensor);
    adds = place.adds;
  }
  const at::Tensor joined = joined_view(places, weights);
  if (!joined.defined()) return std::nullopt;
  for (const at::Tensor& weight : weights)
    Companion::of(weight)->sink->note_written(Companion::of(weight)->number);
  return GradientPlace{joined, adds};
}

void count_uses(const Tensors& weights, const at::Tensor& uses) {
  GradientSink* sink = nullptr;
  std::vector<std::int64_t> numbers;
  for (const at::Tensor& weight : weights) {
    const Companion* companion = Companion::of(weight);
    const bool trains = companion != nullptr && companion->sink != nullptr;
    if (trains) sink = companion->sink;
    numbers.push_back(trains ? static_cast<std::int64_t>(companion->number) : -1);
  }
  if (sink != nullptr) sink->count_uses(numbers, uses);
}

}  // namespace trainyard
