#include "train/trainer.hpp"

#include "config/globs.hpp"
#include "system/signals.hpp"
#include "train/validation.hpp"

namespace trainyard::host {
namespace {

constexpr double kFirstLossScale = 65536;

CheckpointerKeys checkpointer_keys(const Pipeline& pipeline) {
  const Value::Table& stages = pipeline.stages(Kind::checkpointer);
  return stages.empty() ? CheckpointerKeys() : read_keys<CheckpointerKeys>(stages.front().second);
}

}  // namespace

Trainer::Trainer(Experiment& experiment, std::int64_t steps)
    : experiment_(experiment),
      keys_(experiment.pipeline.run),
      saving_(checkpointer_keys(experiment.pipeline)),
      plan_(experiment.training_plan()),
      steps_(steps),
      optimizers_(experiment.pipeline, experiment.stages, experiment.weights,
                  plan_.steps_per_epoch()),
      updater_(*experiment.graph, experiment.weights, optimizers_, experiment.group,
               experiment.machine.device, keys_.clip_grad_norm),
      saved_weights_(saved_weights()),
      applied_(at::ones({}, at::dtype(at::kBool).device(experiment.machine.device))),
      eval_cadence_(keys_.eval_every, plan_.steps_per_epoch()),
      log_cadence_(keys_.log_every, plan_.steps_per_epoch()),
      save_cadence_(saving_.every, plan_.steps_per_epoch()) {
  if (experiment.machine.scales_loss()) progress_.loss_scale = kFirstLossScale;
  for (const auto& [name, table] : experiment.pipeline.stages(Kind::callback)) {
    callbacks_.push_back(experiment.stages.create<Callback>(table, "callback." + name));
    callbacks_.back().call(&Callback::start, *this);
  }
  started_ = true;
  if (keys_.eval_weights && !experiment.weights.sets().contains(*keys_.eval_weights)) {
    raise_fault(experiment.pipeline.tree["run"]["eval_weights"], "run.eval_weights",
                fmt::format("no callback keeps a weight set '{}'", *keys_.eval_weights),
                "add a callback that averages weights, or unset this");
  }
}

int Trainer::train(const fs::path& path, RunFolder* folder) {
  reporter_ = std::make_unique<Reporter>(experiment_, optimizers_, progress_, steps_, path, folder);
  if (const auto* format = experiment_.files.own()) {
    saver_ = std::make_unique<Saver>(path, *format, saving_.keep, experiment_.weights,
                                     experiment_.group);
  }
  Loader loader(experiment_.datasets.open(keys_.train),
                experiment_.training_stream(progress_.step, steps_), experiment_.workers,
                experiment_.machine.device);

  if (experiment_.machine.scales_loss())
    updater_.scale_loss(progress_.loss_scale, progress_.finite_streak);

  Agenda agenda;
  count_flops_once();
  while (!progress_.is_finished(steps_) && !agenda.signalled) {
    if (progress_.concluded) update(loader);
    agenda = agree(experiment_.group.has_communicator() ? experiment_.machine.lag : 0);
    const bool pauses =
        agenda.validate || agenda.log || agenda.save || agenda.signalled || is_ending();
    if (!pauses && progress_.concluded) continue;
    RECORD_USER_SCOPE("logging, validating or saving");
    settle(0);
    progress_.concluded = conclude_step(agenda);
    agenda.signalled |= !progress_.concluded;
    if (agenda.save || agenda.signalled || is_ending()) save();
  }

  if (saver_) saver_->wait();
  reporter_->close();
  const int signal = agree_on_signal(experiment_.group);  // No rank leaves before the commit.
  return progress_.is_finished(steps_) ? 0 : signal;
}

void Trainer::update(Loader& loader) {
  Stopwatch watch;
  std::vector<MicroBatch> batches = [&] {
    RECORD_USER_SCOPE("waiting for data");
    return loader.next();
  }();
  reporter_->times().data += watch.lap();

  QueuedUpdate queued = updater_.update(progress_.step, batches, plan_.samples(progress_.step));
  applied_ = queued.finite;
  unsettled_.push_back({++progress_.step, std::move(batches), std::move(queued)});
  for (const auto& callback : callbacks_) callback.call(&Callback::after_update, *this);
  reporter_->times().step += watch.lap();

  settle(experiment_.machine.lag);
  if (saver_) saver_->poll();
}

void Trainer::count_flops_once() {
  if (!experiment_.machine.device.is_cpu()) updater_.count_flops_once();
}

void Trainer::settle(std::size_t lag) {
  const bool scales_loss = experiment_.machine.scales_loss();
  for (; unsettled_.size() > lag; unsettled_.pop_front()) {
    const auto& [step, batches, update] = unsettled_.front();
    Stopwatch watch;
    const Outcome outcome = update.outcome();
    reporter_->times().step += watch.lap();

    if ((step - 1) % steps_per_epoch() == 0) progress_.bad_samples_in_epoch = 0;
    progress_.add(outcome);
    check_bad_samples(experiment_.datasets.open(keys_.train), progress_.bad_samples_in_epoch,
                      batches);
    if (progress_.skipped_streak >= keys_.max_skipped_updates ||
        (progress_.skipped_streak == steps_ && !scales_loss)) {
      throw Error(std::to_string(progress_.skipped_streak),
                  " updates in a row were not finite, up to step ", step, ": ",
                  updater_.diagnose(batches));
    }
    if (progress_.skipped_streak == 1 && !scales_loss) {
      warn(fmt::format("step {} is skipped: its loss or gradient is not finite", step));
    }
    reporter_->show_progress(outcome);
    reporter_->times().log += watch.lap();
  }
}

// Every rank knows what falls on a step. Clocks, signals and callbacks take a vote.
Trainer::Agenda Trainer::agree(std::size_t lag) {
  const Stopwatch watch;
  const std::int64_t step = progress_.step;
  const auto vote = [](bool yes) { return yes ? 1.0 : 0.0; };
  votes_.push_back(experiment_.group.start_sum(
      {vote(eval_cadence_.time_is_up(step)), vote(log_cadence_.time_is_up(step)),
       vote(save_cadence_.time_is_up(step)), vote(stop_signal() != 0),
       vote(!wish_to_stop_.empty())}));
  const bool validates = !experiment_.pipeline.validate.empty();
  std::array<bool, 5> due{eval_cadence_.falls_on(step) || !progress_.concluded,
                          log_cadence_.falls_on(step), save_cadence_.falls_on(step)};
  const auto pauses = [&] {
    return (due[0] && validates) || due[1] || due[2] || due[3] || due[4] || is_ending();
  };
  for (; votes_.size() > (pauses() ? 0 : lag); votes_.pop_front()) {
    std::ranges::transform(due, votes_.front().get(), due.begin(),
                           [](bool yes, double votes) { return yes || votes > 0; });
  }
  if (due[4]) {
    progress_.stop_reason =
        std::ranges::max(experiment_.group.gather(std::exchange(wish_to_stop_, "")));
    progress_.stopped_short_of = steps_;
  }
  reporter_->times().step += watch.seconds();
  return {due[0] && validates, due[1], due[2], due[3]};
}

bool Trainer::conclude_step(Agenda& agenda) {
  if (!agenda.validate && !agenda.log && !is_ending()) return true;
  Value record = reporter_->record();
  const bool validated = agenda.validate || is_ending();
  if (validated && !add_validation(record)) return false;

  const Stopwatch watch;
  Value additions = Value::table();
  additions_ = &additions;
  for (const auto& callback : callbacks_) callback.call(&Callback::after_record, *this, record);
  additions_ = nullptr;
  record.set("time/callbacks", watch.seconds());
  for (const auto& [key, value] : additions.entries()) record.set(key, value);
  if (!callbacks_.empty()) agree(0);
  if (!validated && is_ending() && !add_validation(record)) return false;

  agenda.save |= improves(record);
  reporter_->publish(record);
  count_flops_once();
  log_cadence_.restart();
  progress_.meters.clear();
  progress_.grad_norm.reset();
  progress_.last_record = std::move(record);
  return true;
}

bool Trainer::add_validation(Value& record) {
  if (experiment_.pipeline.validate.empty()) return true;
  const Stopwatch watch;
  const Value figures = validate(experiment_, keys_.eval_weights.value_or(""));
  for (const auto& [name, figure] : figures.entries()) record.set(name, figure);
  record.set("time/eval", watch.seconds());
  eval_cadence_.restart();
  return !figures.is_none();
}

bool Trainer::improves(const Value& record) {
  if (!saving_.best || !record[saving_.best->metric].is_number()) return false;
  // The first rank's figure, since times differ between ranks.
  const double score =
      experiment_.group
          .sum({experiment_.group.is_first() ? record[saving_.best->metric].as_number() : 0})
          .front();
  const bool better =
      saving_.best->mode == "max" ? score > progress_.best_score : score < progress_.best_score;
  if (!std::isfinite(score) || (progress_.best_step && !better)) return false;
  progress_.best_step = progress_.step;
  progress_.best_score = score;
  return true;
}

void Trainer::add_to_record(const std::string& key, Value value) {
  if (additions_ == nullptr) throw Error("add_to_record is only for Callback::after_record");
  additions_->set(key, std::move(value));
}

void Trainer::add_file(const std::string& key, const std::string& suffix,
                       const std::string& contents) {
  add_to_record(key, Value::table({{suffix == ".png" ? "image" : "file",
                                    reporter_->store_file(key, suffix, contents)}}));
}

Fields Trainer::outputs(const std::string& dataset, std::int64_t count, const Names& ports,
                        const std::string& weight_set) {
  const DatasetView& view = experiment_.datasets.open(dataset);
  Loader::Stream stream = experiment_.evaluation_stream(view);
  count = std::min(count, view.size());
  stream.plan = {count, count, count};
  stream.end_step = 1;
  const MicroBatch batch =
      Loader(view, stream, experiment_.workers, experiment_.machine.device).next().front();
  std::vector<Wire> wires;
  for (const std::string& port : ports) wires.push_back(wire_to(port));
  const at::NoGradGuard no_gradients;
  Fields fields;
  experiment_.weights.with_set(weight_set,
                               [&] { fields = experiment_.graph->outputs(wires, batch); });
  return fields;
}

std::vector<Trainable> Trainer::trainable() const {
  std::vector<Trainable> all;
  for (const Parameter* parameter : experiment_.weights.trainable()) {
    all.push_back({parameter->name, parameter->share, updater_.last_gradient(all.size()),
                   experiment_.weights.sharding().parts > 1});
  }
  return all;
}

std::vector<WeightPair> Trainer::add_weight_set(const std::string& name) {
  if (started_) throw Error("add_weight_set is only for Callback::start");
  return experiment_.weights.add_set(name);
}

Pieces Trainer::saved_weights() const {
  Pieces pieces = experiment_.weights.pieces();
  if (!saving_.only) return pieces;
  const auto& [name, table] = experiment_.pipeline.stages(Kind::checkpointer).front();
  const std::string key = "checkpointer." + name + ".only";
  Globs only(table["only"], key);
  Names lost;
  std::erase_if(pieces, [&](const Piece& piece) {
    if (only.matches(piece.name, std::ssize(piece.shape()))) return false;
    if (piece.layout != nullptr && piece.layout->trains) lost.push_back(piece.name);
    return std::ranges::count(experiment_.weights.live_buffers(), piece.name, &Piece::name) == 0;
  });
  Faults faults;
  only.report_unused(faults);
  if (!lost.empty())
    faults.add(table["only"], key, "it leaves out what trains: " + some_of(lost),
               "add them, or freeze them");
  faults.raise();
  return pieces;
}

Pieces Trainer::stage_state() const {
  Pieces pieces = experiment_.graph->state();
  for (const auto& callback : callbacks_) add_state(pieces, callback);
  return pieces;
}

void Trainer::save() {
  if (!saver_) return;
  const Stopwatch watch;
  Parts parts{{weights_part(""), saved_weights_}, {"optimizer", optimizers_.state()}};
  for (const auto& [name, pieces] : experiment_.weights.sets()) parts[weights_part(name)] = pieces;
  if (Pieces state = stage_state(); !state.empty()) parts["state"] = std::move(state);
  Value manifest = Value::table({{"step", progress_.step},
                                 {"position", plan_.position(progress_.step)},
                                 {"partial", saving_.only.has_value()},
                                 {"progress", progress_.save()}});
  if (saving_.best) manifest.set("best_by", saving_.best->mode + " " + saving_.best->metric);
  saver_->save(parts, std::move(manifest));
  save_cadence_.restart();
  reporter_->times().checkpoint += watch.seconds();
}

void Trainer::restore(const Checkpoint& checkpoint) {
  const auto load = [&](const std::string& part, const Pieces& pieces) {
    if (pieces.empty()) return;
    if (!checkpoint.has(part))
      throw Error(shown(checkpoint.folder), " has no ", part,
                  "; has a plugin changed since it was written?");
    experiment_.files.open(checkpoint.file(part)).load(pieces, experiment_.weights);
  };
  load("optimizer", optimizers_.state());
  load("state", stage_state());
  for (const auto& [name, pieces] : experiment_.weights.sets()) load(weights_part(name), pieces);

  progress_ = Progress::load(checkpoint.manifest["progress"]);
  if (steps_ > progress_.stopped_short_of) progress_.stop_reason.clear();
  if (saving_.best &&
      checkpoint.manifest["best_by"] != saving_.best->mode + " " + saving_.best->metric) {
    progress_.best_step.reset();  // Scores of another figure do not compare.
  }
}

}  // namespace trainyard::host
