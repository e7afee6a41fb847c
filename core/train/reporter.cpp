#include "train/reporter.hpp"

#include "config/reader.hpp"
#include "config/render.hpp"

namespace trainyard::host {
namespace {

constexpr const char* kWaiting = "waiting for data";

}  // namespace

Reporter::Reporter(Job& job, const Timetable& timetable, const Optimizers& optimizers,
                   const Progress& progress, const fs::path& path, RunFolder* folder)
    : machine_(job.machine()),
      graph_(job.graph()),
      optimizers_(optimizers),
      progress_(progress),
      batches_(timetable.batches),
      steps_(timetable.steps),
      folder_(folder),
      throughput_(job.machine(), job.mesh().batch().size()),
      first_step_(progress.step),
      window_start_(progress.step) {
  std::ranges::copy_if(
      job.plan().references, std::back_inserter(unseen_), [&](const Reference& option) {
        return option.what == "figure" &&
               std::ranges::count(job.plan().logged.known(), option.name.as_text()) == 0;
      });
  const std::uintmax_t history =
      folder != nullptr ? folder->cut_metrics(progress.step - (progress.concluded ? 0 : 1)) : 0;
  loggers_.emplace(job.plan(), job.stages(),
                   Value::table({{"name", job.plan().run.name},
                                 {"folder", path.string()},
                                 {"history", history},
                                 {"rank", job.group().rank()},
                                 {"ranks", job.group().size()},
                                 {"step", progress.step},
                                 {"steps", steps_},
                                 {"steps_per_epoch", batches_.steps_per_epoch()},
                                 {"pipeline", storable(timed_tree(job.plan(), timetable))}}));
}

Value Reporter::position() const {
  const double epoch = static_cast<double>(batches_.position(progress_.step)) /
                       static_cast<double>(batches_.epoch_size);
  Value table = Value::table({{logged::kStep, progress_.step}, {logged::kEpoch, epoch}});
  optimizers_.add_rates(table, progress_.step - 1);
  return table;
}

void Reporter::show_progress(const Outcome& outcome) {
  throughput_.add(outcome);
  if (!loggers_ || since_shown_.seconds() < 0.1) return;
  since_shown_.lap();
  const double seconds = since_start_.seconds();
  const auto samples =
      static_cast<double>(batches_.position(progress_.step) - batches_.position(first_step_));
  Value status = position();
  if (const auto loss = total_loss(outcome.totals, graph_)) status.set(logged::kLoss, *loss);
  status.set(logged::kSamplesPerSecond, samples / seconds);
  status.set("seconds_left", seconds * static_cast<double>(steps_ - progress_.step) /
                                 static_cast<double>(progress_.step - first_step_));
  throughput_.describe_total(status, seconds);
  loggers_->progress(status);
}

Value Reporter::record() const {
  Value record = position();
  add_figures(record, kTraining, progress_.meters, graph_);
  if (progress_.grad_norm) record.set(logged::kGradNorm, *progress_.grad_norm);
  if (machine_.scales_loss()) record.set(logged::kLossScale, progress_.loss_scale);
  record.set(logged::kSkippedUpdates, progress_.skipped_updates);
  record.set(logged::kBadSamples, progress_.bad_samples);

  const auto steps = static_cast<double>(std::max<std::int64_t>(1, progress_.step - window_start_));
  const auto samples =
      static_cast<double>(batches_.position(progress_.step) - batches_.position(window_start_));
  record.set(logged::time(logged::kData), times_.data / steps);
  record.set(logged::time(logged::kStep), times_.step / steps);
  record.set(logged::time(logged::kLog), times_.log);
  record.set(logged::time(logged::kCheckpoint), times_.checkpoint);
  record.set(logged::time(logged::kSamplesPerSecond),
             samples > 0 ? samples / (times_.data + times_.step) : 0);
  record.set(logged::time(logged::kStepsPerSecond),
             samples > 0 ? steps / (times_.data + times_.step) : 0);
  throughput_.describe_window(record, times_.data + times_.step);
  return record;
}

void Reporter::look_for_watched(const Value& record) {
  std::erase_if(unseen_,
                [&](const Reference& option) { return record[option.name.as_text()].is_number(); });
  const bool is_complete =
      record.find(logged::time(logged::kEval)) != nullptr || progress_.is_ending(steps_);
  if (!is_complete || std::exchange(has_doubted_, true)) return;
  for (const Reference& option : unseen_) {
    warn(fmt::format("{} names {}, which has not been logged so far; {}", option.key,
                     option.name.str(), suggest(option.name.as_text(), names_in(record))));
  }
}

void Reporter::publish(const Value& record) {
  const Stopwatch watch;
  look_for_watched(record);
  if (folder_ != nullptr) folder_->append(record);
  if (loggers_) loggers_->log(record);
  window_start_ = progress_.step;
  throughput_.start_window();
  spent_["computing"] += times_.step;
  spent_[kWaiting] += times_.data;
  spent_["logging"] += times_.log;
  spent_["saving"] += times_.checkpoint;
  for (const auto& [key, name] : {std::pair(logged::time(logged::kEval), "validating"),
                                  {logged::time(logged::kCallbacks), "in callbacks"}})
    spent_[name] += record[key].is_number() ? record[key].as_number() : 0;
  times_ = {.log = watch.seconds()};
}

std::string Reporter::store_file(const std::string& key, const std::string& suffix,
                                 const std::string& contents) const {
  std::string name = fmt::format("{}-{:08}{}", key, progress_.step, suffix);
  std::ranges::replace(name, '/', '.');
  if (folder_ != nullptr) {
    folder_->check_ours();
    make_folder(folder_->path() / kMediaFolder);
    replace_file(folder_->path() / kMediaFolder / name, contents);
  }
  return fs::path(kMediaFolder) / name;
}

void Reporter::close() {
  loggers_->set_outcome(progress_.is_finished(steps_) ? "finished" : "stopped");
  loggers_.reset();
  spent_["saving"] += times_.checkpoint;
  double total = 0;
  std::multimap<double, std::string, std::greater<>> ranked;
  for (const auto& [name, seconds] : spent_) total += ranked.emplace(seconds, name)->first;
  if (spent_["computing"] == 0) return;
  Names parts;
  for (const auto& [seconds, name] : ranked) {
    if (seconds >= total / 200)
      parts.push_back(fmt::format("{:.0f}% {}", 100 * seconds / total, name));
  }
  inform("time: " + join(parts));
  if (spent_[kWaiting] > std::max(0.5, spent_["computing"] / 4)) {
    inform(
        fmt::format("the loader is the limit; raise run.workers (now {}), or make samples "
                    "cheaper to read",
                    machine_.workers));
  }
}

}  // namespace trainyard::host
