#include "graph/deferred_values.hpp"

namespace trainyard::host {

void DeferredValues::begin_model(const Value& table) {
  loaded_ = table["weights"].items().empty() ? Loaded::none : Loaded::all;
  for (const Value& source : table["weights"].items()) {
    for (const char* key : {"only", "skip", "grow"}) {
      if (!source[key].items().empty()) loaded_ = Loaded::some;
    }
  }
}

void DeferredValues::defer(const at::Tensor& parameter, double deviation) {
  deviations_[parameter.unsafeGetTensorImpl()] = {parameter, deviation};
}

void DeferredValues::draw(const Piece& piece, const Weights& weights) const {
  if (piece.layout == nullptr) return;
  const auto found = deviations_.find(piece.layout->tensor.unsafeGetTensorImpl());
  if (found == deviations_.end()) return;
  if (!piece.local.is_floating_point())
    throw Error(piece.name,
                " is kept quantised, so it cannot start at random; load it from a source");
  Random random = Random(seed_).fork("initial weights").fork(piece.name);
  const std::int64_t size = c10::multiply_integers(piece.shape());
  for (std::int64_t first = 0; first < size; first += kPartElements) {
    weights.assign_part(
        piece, first,
        random.normal({std::min(kPartElements, size - first)}) * found->second.second);
  }
}

}  // namespace trainyard::host
