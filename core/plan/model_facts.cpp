#include "plan/model_facts.hpp"

#include <cmath>

#include "config/gaps.hpp"

namespace trainyard::host {
namespace {

// One number stands for any count of equal ones.
bool are_close(const Value::List& a, const Value::List& b) {
  for (std::size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    if (std::abs(a[i % a.size()].as_number() - b[i % b.size()].as_number()) > 2e-3) return false;
  }
  return true;
}

}  // namespace

std::string ModelFacts::doubt(const std::string& fact, const Value& given) const {
  if (!given.is_list() || given.items().empty() || has_gaps(given) ||
      !given.items().front().is_number())
    return "";
  std::string doubt;
  for (const auto& [model, ask] : models_) {
    const Value published = ask("published_" + fact, false);
    if (published.items().empty()) continue;
    if (are_close(published.items(), given.items())) return "";
    doubt = fmt::format(
        "is {}, but model.{} was trained with {}. Write that, unless the difference is meant",
        given.str(), model, published.str());
  }
  return doubt;
}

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
