#include "train/reporter.hpp"

#include "config/render.hpp"

namespace trainyard::host {

Reporter::Reporter(Experiment& experiment, const Optimizers& optimizers, const Progress& progress,
                   std::int64_t steps, RunFolder* folder)
    : experiment_(experiment),
      optimizers_(optimizers),
      progress_(progress),
      plan_(experiment.training_plan()),
      steps_(steps),
      folder_(folder),
      first_step_(progress.step),
      window_start_(progress.step) {
  if (folder == nullptr) return;
  folder->cut_metrics(progress.concluded ? progress.step : progress.step - 1);
  loggers_.emplace(experiment.pipeline, experiment.stages,
                   Value::table({{"name", experiment.pipeline.run.name},
                                 {"folder", folder->path().string()},
                                 {"step", progress.step},
                                 {"steps", steps},
                                 {"steps_per_epoch", plan_.steps_per_epoch()},
                                 {"pipeline", storable(experiment.pipeline.tree)}}));
}

Value Reporter::position() const {
  const double epoch =
      static_cast<double>(plan_.position(progress_.step)) / static_cast<double>(plan_.epoch_size);
  Value table = Value::table({{"step", progress_.step}, {"epoch", epoch}});
  optimizers_.add_rates(table, progress_.step - 1);
  return table;
}

void Reporter::show_progress(const Outcome& outcome) {
  if (!loggers_ || since_shown_.seconds() < 0.1) return;
  since_shown_.lap();
  const double seconds = since_start_.seconds();
  const auto samples =
      static_cast<double>(plan_.position(progress_.step) - plan_.position(first_step_));
  Value status = position();
  if (const auto loss = total_loss(outcome.totals, *experiment_.graph)) status.set("loss", *loss);
  status.set("samples_per_second", samples / seconds);
  status.set("seconds_left", seconds * static_cast<double>(steps_ - progress_.step) /
                                 static_cast<double>(progress_.step - first_step_));
  loggers_->progress(status);
}

Value Reporter::record() const {
  Value record = position();
  add_figures(record, "train", progress_.meters, *experiment_.graph);
  if (progress_.grad_norm) record.set("grad_norm", *progress_.grad_norm);
  if (experiment_.machine.precision == "fp16") record.set("loss_scale", progress_.loss_scale);
  record.set("skipped_updates", progress_.skipped_updates);
  record.set("bad_samples", progress_.bad_samples);

  const auto steps = static_cast<double>(std::max<std::int64_t>(1, progress_.step - window_start_));
  const auto samples =
      static_cast<double>(plan_.position(progress_.step) - plan_.position(window_start_));
  record.set("time/data", times_.data / steps);
  record.set("time/step", times_.step / steps);
  record.set("time/log", times_.log);
  record.set("time/checkpoint", times_.checkpoint);
  record.set("time/samples_per_second", samples > 0 ? samples / (times_.data + times_.step) : 0);
  return record;
}

void Reporter::publish(const Value& record) {
  const Stopwatch watch;
  if (folder_ != nullptr) folder_->append(record);
  if (loggers_) loggers_->log(record);
  window_start_ = progress_.step;
  times_ = {.log = watch.seconds()};
}

}  // namespace trainyard::host
