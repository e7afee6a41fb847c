#include "plan/plan.hpp"

#include "trainyard/store.hpp"

#include "config/reader.hpp"

namespace trainyard::host {

bool Plan::saves_shares() const {
  return saving.host.sharded.value_or(run.mesh || is_remote(run.dir.value_or("")));
}

bool Plan::takes_gradients() const {
  return std::ranges::any_of(nodes, [](const NodePlan& node) {
    return !node.on.empty() && promises(node.schema, Promise::takes_gradients);
  });
}

std::set<std::string> Plan::training_sets() const {
  std::set<std::string> sets{run.train};
  for (std::size_t before = 0; before < sets.size();) {
    before = sets.size();
    for (const Reference& reference : references) {
      const Names key = split_key(reference.key);
      if (reference.what == "dataset" && key[0] == "dataset" && sets.contains(key[1])) {
        sets.insert(reference.name.as_text());
      }
    }
  }
  return sets;
}

}  // namespace trainyard::host
