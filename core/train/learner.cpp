#include "train/learner.hpp"

#include "store/trained_weights.hpp"
#include "train/diagnosis.hpp"

namespace trainyard::host {

Learner::Learner(Job& job, const Timetable& timetable)
    : job_(job),
      timetable_(timetable),
      optimizers_(job.plan(), timetable, job.stages(), job.graph().weights()),
      updater_(job.plan(), job.graph(), optimizers_, job.machine().device),
      saved_weights_(saved_weights(job.plan(), job.graph().weights())),
      evaluator_(job.feed(), job.graph(), job.machine().device),
      callbacks_(job.plan(), job.stages(),
                 {progress_, timetable, evaluator_, job.graph().weights(), updater_}) {
  set_progress({.loss_scale = job.machine().scales_loss() ? kFirstLossScale : 1});
}

void Learner::set_progress(Progress progress) {
  progress_ = std::move(progress);
  if (timetable_.steps > progress_.stopped_short_of) progress_.stop_reason.clear();
  if (job_.machine().scales_loss())
    updater_.scale_loss(progress_.loss_scale, progress_.finite_streak);
}

void Learner::update(std::vector<MicroBatch> batches) {
  const std::int64_t step = progress_.step;
  QueuedUpdate update = updater_.update(step, batches, timetable_.batches.samples(step));
  queued_.push_back({++progress_.step, std::move(batches), std::move(update)});
  callbacks_.after_update();
}

std::optional<Outcome> Learner::settle(std::size_t lag, bool may_end_run) {
  if (queued_.size() <= lag) return std::nullopt;
  const auto& [step, batches, update] = queued_.front();
  Outcome outcome = update.outcome();
  if (timetable_.batches.position(step - 1) % timetable_.batches.epoch_size == 0)
    progress_.bad_samples_in_epoch = 0;
  progress_.add(outcome);
  if (may_end_run) check_limits(queued_.front());
  queued_.pop_front();
  return outcome;
}

void Learner::check_limits(const Queued& update) {
  const auto& [step, batches, outcome] = update;
  check_bad_samples(job_.feed().training_set(), progress_.bad_samples_in_epoch, batches);

  const bool scales_loss = job_.machine().scales_loss();
  if (progress_.skipped_streak >= job_.plan().run.max_skipped_updates ||
      (progress_.skipped_streak == timetable_.steps && !scales_loss)) {
    throw Error(std::to_string(progress_.skipped_streak),
                " updates in a row were not finite, up to step ", step, ": ",
                diagnose(batches, job_.graph(), updater_, job_.group()));
  }
  if (progress_.skipped_streak == 1 && !scales_loss)
    warn(fmt::format("step {} is skipped: its loss or gradient is not finite", step));
}

Parts Learner::parts() const {
  Parts parts{{weights_part(""), saved_weights_}, {kOptimizerPart, optimizers_.state()}};
  for (const auto& [name, pieces] : job_.graph().weights().sets())
    parts[weights_part(name)] = pieces;
  Pieces state = job_.graph().state();
  callbacks_.add_state_to(state);
  optimizers_.add_schedules_to(state);
  if (!state.empty()) parts[kStatePart] = std::move(state);
  return parts;
}

void Learner::restore(const Checkpoint& checkpoint) {
  for (const auto& [part, pieces] : parts()) {
    if (part == weights_part("") || pieces.empty()) continue;
    if (!checkpoint.has(part))
      throw Error(shown(checkpoint.folder), " has no ", part,
                  "; has a plugin changed since it was written?");
    job_.files().open(checkpoint, part).load(pieces, job_.graph().weights());
  }
  set_progress(progress_in(checkpoint));
}

Progress Learner::progress_in(const Checkpoint& checkpoint) const {
  Progress progress = Progress::load(checkpoint.manifest["progress"]);
  if (const auto& best = job_.plan().saving.best;
      best && checkpoint.manifest["best_by"] != best->str())
    progress.best_step.reset();  // Scores of another metric do not compare.
  return progress;
}

}  // namespace trainyard::host
