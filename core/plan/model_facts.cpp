#include "plan/model_facts.hpp"

namespace trainyard::host {

std::optional<Value> ModelFacts::find(const std::string& fact, const Value& stage,
                                      const std::string& key, Faults& faults) const {
  const Value& named = stage["host"]["model"];
  std::optional<Value> found;
  std::string owner;
  for (const auto& [model, ask] : models_) {
    if (named.is_text() && named != model) continue;
    const std::tuple question(model, fact, named.is_text());
    if (!answers_.contains(question)) answers_.emplace(question, ask(fact, named.is_text()));
    const Value& answer = answers_.at(question);
    if (answer.is_none() || answer == found) continue;
    if (found) {
      faults.add(stage, key,
                 fmt::format("model.{} gives it {}, but model.{} gives it {}", owner, found->str(),
                             model, answer.str()),
                 fmt::format("choose one with host.model = \"{}\", or give the value", owner));
      return Value();
    }
    found = answer;
    owner = model;
  }
  if (!found || !found->is_text()) return found;
  Origin origin = origin_of(placed_at({}, stage));  // So that the model's folder may move.
  origin.portable = fmt::format("${{model.{}.info.{}}}", owner, fact);
  return with_origin(*found, origin);
}

}  // namespace trainyard::host
