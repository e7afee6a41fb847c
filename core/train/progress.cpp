#include "train/progress.hpp"

#include <cmath>

namespace trainyard::host {
namespace {

constexpr std::array<std::pair<const char*, std::int64_t Progress::*>, 7> kCounters{{
    {"step", &Progress::step},
    {"stopped_short_of", &Progress::stopped_short_of},
    {"finite_streak", &Progress::finite_streak},
    {"skipped_streak", &Progress::skipped_streak},
    {"skipped_updates", &Progress::skipped_updates},
    {"bad_samples", &Progress::bad_samples},
    {"bad_samples_in_epoch", &Progress::bad_samples_in_epoch},
}};

// JSON has null for every non-finite number.
double number_in(const Value& value) { return value.is_none() ? NAN : value.as_number(); }

}  // namespace

void Progress::add(const Outcome& outcome) {
  loss_scale = outcome.loss_scale;
  bad_samples += std::llround(outcome.bad_samples);
  bad_samples_in_epoch += std::llround(outcome.bad_samples);
  finite_streak = outcome.finite ? finite_streak + 1 : 0;
  skipped_streak = outcome.finite ? 0 : skipped_streak + 1;
  if (outcome.finite) {
    add_totals(meters, outcome.totals);
    grad_norm = outcome.grad_norm;
  } else {
    ++skipped_updates;
  }
}

bool Progress::add_score(double score, const BestKeys& best) {
  if (!std::isfinite(score) || (best_step && !best.prefers(score, best_score))) return false;
  best_step = step;
  best_score = score;
  return true;
}

bool Progress::is_finished(std::int64_t steps) const {
  return concluded && (step >= steps || (!stop_reason.empty() && steps <= stopped_short_of));
}

Value Progress::save() const {
  Value saved = Value::table(
      {{"concluded", concluded}, {"stop_reason", stop_reason}, {"loss_scale", loss_scale}});
  for (const auto& [name, member] : kCounters) saved.set(name, this->*member);
  Value totals = Value::table();
  for (const auto& [name, total] : meters) {
    totals.set(name, Value::table({{"sum", Value::list({total.sum.begin(), total.sum.end()})},
                                   {"count", total.count}}));
  }
  saved.set("meters", totals);
  if (grad_norm) saved.set("grad_norm", *grad_norm);
  if (best_step) {
    saved.set("best_step", *best_step);
    saved.set("best_score", best_score);
  }
  saved.set("last_record", last_record);
  return saved;
}

Progress Progress::load(const Value& saved) {
  Progress progress;
  progress.concluded = saved["concluded"].as_bool();
  progress.stop_reason = saved["stop_reason"].as_text();
  progress.loss_scale = saved["loss_scale"].as_number();
  for (const auto& [name, member] : kCounters) progress.*member = saved[name].as_integer();
  for (const auto& [name, total] : saved["meters"].entries()) {
    progress.meters[name].count = number_in(total["count"]);
    for (const Value& sum : total["sum"].items())
      progress.meters[name].sum.push_back(number_in(sum));
  }
  if (const Value* norm = saved.find("grad_norm")) progress.grad_norm = number_in(*norm);
  if (const Value* best = saved.find("best_step")) {
    progress.best_step = best->as_integer();
    progress.best_score = saved["best_score"].as_number();
  }
  progress.last_record = saved["last_record"];
  return progress;
}

}  // namespace trainyard::host
