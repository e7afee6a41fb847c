// The named copies of the weights, such as a moving average, and how models come to run them.
#include "graph/weights.hpp"

namespace trainyard::host {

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
  note_change();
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
  const std::string outer = std::exchange(set_in_use_, name.empty() ? set_in_use_ : name);
  body();
  set_in_use_ = outer;
  if (!name.empty()) exchange(set->second);
}

void Weights::lend_set(const std::string& name, const std::string& model,
                       const std::function<void()>& body) {
  const auto set = sets_.find(name);
  if (set == sets_.end() || name == set_in_use_) return body();
  const Pieces live = changing();
  Tensors places, lent, kept, buffers;
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (!live[i].name.starts_with(model + ".")) continue;
    places.push_back(live[i].local.variable_data());  // Autograd must not count these writes.
    lent.push_back(set->second[i].local);
    kept.push_back(at::empty_like(places.back()));
    if (live[i].layout == nullptr) buffers.push_back(places.back());
  }
  if (places.empty()) return body();
  const auto put = [&](const Tensors& values) {
    at::_foreach_copy_(places, values);
    note_change();
    if (sharding_.parts > 1) gather_resident(trainable(model));
    refresh_copies();
  };
  at::_foreach_copy_(kept, places);
  put(lent);
  for (const at::Tensor& buffer : buffers)
    mesh_.all().broadcast(buffer);  // As a checkpoint has them.
  body();
  put(kept);
}

}  // namespace trainyard::host
