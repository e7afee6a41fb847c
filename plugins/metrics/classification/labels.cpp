#include "labels.hpp"

#include "../../losses/targets.hpp"

namespace trainyard {

ClassMetric::ClassMetric(LabelOptions options, Context& context) : labels_(std::move(options)) {
  const auto are_distinct = [](const std::vector<std::string>& names) {
    return std::set(names.begin(), names.end()).size() == names.size();
  };
  if (!are_distinct(labels_.class_names))
    throw OptionError("class_names", "two classes have the same name; give each its own");
  TrainingSet* training = context.as<TrainingSet>();
  const Value facts = training != nullptr ? training->info() : Value();
  for (const Value& name : facts["class_names"].items())
    training_names_.push_back(name.is_text() ? name.as_text() : name.str());
  if (!are_distinct(training_names_)) training_names_.clear();
}

Labelled ClassMetric::read(const Fields& in) {
  at::Tensor logits = in.tensor("logits").detach();
  at::Tensor target = in.tensor("target").detach();
  if (logits.dim() == 0 || !logits.is_floating_point())
    throw Error("expected floating-point logits of [N, classes, ...]");
  if (logits.dim() == 1) logits = logits.unsqueeze(1);
  const std::int64_t classes = logits.size(1);
  const auto as_rows = [&](const at::Tensor& all) {
    return all.movedim(1, -1).reshape({-1, classes});
  };
  const std::int64_t listed = std::ssize(labels_.class_names);
  if (listed != 0 && listed != std::max<std::int64_t>(classes, 2))
    throw Error("`class_names` has ", listed, " names, but there are ",
                std::max<std::int64_t>(classes, 2), " classes; give one for each");

  if (classes == 1 || is_multilabel()) {
    target = as_rows(target_like(logits, target, "logits")).to(at::kFloat);
    const at::Tensor is_ignored = target == labels_.ignore_index;
    // On a GPU, looking at every micro-batch would make the host wait.
    if (target.is_cpu() || !std::exchange(has_run_, true))
      ValueCheck().guard_shares(target, target.masked_fill(is_ignored, 0));
    return {as_rows(logits), (target >= 0.5).to(at::kLong).masked_fill_(is_ignored, -1)};
  }
  if (target.sizes() == logits.sizes()) {
    if (!labels_.multilabel) {
      throw Error(
          "the target has the shape of the logits. Set multilabel = true if a sample can have "
          "several classes, or false if the target holds probabilities");
    }
    return {as_rows(logits), as_rows(target).to(at::kFloat).argmax(1)};
  }
  if (target.is_floating_point() || target.sizes() != logits.select(1, 0).sizes())
    throw Error("expected a target of integer class numbers ", logits.select(1, 0).sizes());
  check_classes(target, classes, labels_.ignore_index);
  target = target.flatten().to(at::kLong);
  return {as_rows(logits), target.masked_fill(target == labels_.ignore_index, -1)};
}

std::vector<std::string> ClassMetric::names(std::int64_t classes) const {
  if (std::ssize(labels_.class_names) == classes) return labels_.class_names;
  if (std::ssize(training_names_) == classes) return training_names_;
  std::vector<std::string> numbers(classes);
  for (std::int64_t i = 0; i < classes; ++i) numbers[i] = std::to_string(i);
  return numbers;
}

}  // namespace trainyard
