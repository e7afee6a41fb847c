#include "train/session.hpp"

#include "config/reader.hpp"
#include "config/render.hpp"
#include "system/signals.hpp"
#include "train/provenance.hpp"
#include "train/trainer.hpp"

namespace trainyard::host {
namespace {

bool is_path(const Value& tree, const Names& key) {
  const Value* at = &tree;
  for (const std::string& part : key) at = at != nullptr ? find_child(*at, part) : nullptr;
  if (at != nullptr && at->is_list() && !at->items().empty()) at = &at->items().front();
  return at != nullptr && origin_of(*at).is_path;
}

// A resume may make a run and its schedules longer, and say where its files have moved;
// fingerprints guard those.
void check_overrides(const Start& start) {
  const auto resolve = [](const Sources& sources) {
    return PipelineSource(sources, Purpose::train).resolve().tree;
  };
  const Value tree = resolve(start.sources);
  Sources stored{{start.sources.files.front()}};
  if (!tree["plugins"].is_none()) stored.set.push_back("plugins=" + tree["plugins"].str());
  Names lines;
  for (const Difference& change : differences(identity_of(resolve(stored)), identity_of(tree))) {
    const bool is_length =
        change.path == Names{"run", "steps"} || change.path == Names{"run", "epochs"} ||
        (change.path.size() == 4 && change.path[2] == "schedule" && change.path[3] == "length");
    if (!is_length && !is_path(tree, change.path)) lines.push_back(change.str());
  }
  if (lines.empty()) return;
  throw UsageError(
      fmt::format("a resume cannot change the experiment:\n  {}\nStart a new run, which begins "
                  "where this one is with "
                  "--set model.NAME.weights={}@last",
                  join(lines, "\n  "), shown(start.run->folder)));
}

class Session {
 public:
  explicit Session(const Start& start)
      : start_(start),
        experiment_(start.sources, Purpose::train, start.placement),
        identity_(identity_of(experiment_.pipeline.tree)),
        data_(data_fingerprints(experiment_)),
        steps_(experiment_.planned_steps()) {
    pin_schedules(experiment_.pipeline, steps_, experiment_.training_plan().steps_per_epoch());
  }

  Ending run() {
    if (experiment_.group.is_first()) open_folder();
    share_folder();
    Progress progress =
        checkpoint_ ? Progress::load(checkpoint_->manifest["progress"]) : Progress();
    int signal = 0;
    if (progress.is_finished(steps_)) {
      inform(
          fmt::format("{} is finished; to make it longer: trainyard resume {} --set run.epochs=N",
                      shown(path_), shown(path_)));
    } else {
      signal = train(progress);
    }
    experiment_.group.close();
    if (signal != 0 || !folder_) return {signal};
    std::erase_if(progress.last_record.edit_entries(),
                  [](const auto& entry) { return entry.second.find("counts") != nullptr; });
    progress.last_record.set("run", shown(path_));
    return {0, progress.last_record};
  }

 private:
  void open_folder() {
    const RunKeys& keys = experiment_.pipeline.run;
    fs::path path =
        keys.dir.value_or(absolute_path(fmt::format("runs/{}-{}", keys.name, hash_of(identity_))));
    if (start_.run) {
      path = start_.run->folder;
      check_length(read_manifest(path));
      const Checkpoints checkpoints(path);
      if (start_.run->which != "last") {
        const Checkpoint chosen = checkpoints.find(start_.run->which);
        check_data(read_manifest(path), data_, start_.allow_changed_data);
        if (chosen.step() < checkpoints.steps().back()) path = branch_run(path, chosen);
      }
    }
    folder_ = std::make_unique<RunFolder>(path);
    if (!start_.run) folder_->check_experiment(identity_);
    checkpoint_ = Checkpoints(path).newest(/*set_aside=*/true);
    if (checkpoint_) {
      check_classes(folder_->manifest()["facts"], experiment_.datasets.info());
      check_data(folder_->manifest(), data_, start_.allow_changed_data);
    }
    if (start_.run ? fs::is_symlink(path.parent_path() / keys.name) : !keys.dir)
      folder_->link_as(keys.name);
  }

  void check_length(const Value& manifest) const {
    const Value& before = manifest["steps"];
    if (before.is_none() || steps_ >= before.as_integer() || data_ != manifest["data"]) return;
    throw UsageError(fmt::format(
        "a resume can only make a run longer, and this one is planned for {} steps, not {}",
        before.str(), steps_));
  }

  // The first rank has looked at the folder; the others take its word.
  void share_folder() {
    Value news = Value::table();
    if (folder_) {
      news = Value::table({{"folder", folder_->path().string()}, {"data", data_}});
      if (checkpoint_) news.set("checkpoint", checkpoint_->folder.string());
      // The command that began a run also goes on with it after `resume` has made it longer.
      for (const char* key : {"extended_to", "schedule_lengths"}) {
        if (checkpoint_ && !start_.run) news.set(key, folder_->manifest()[key]);
      }
    }
    news = parse_json(experiment_.group.gather(to_json(news)).front());
    path_ = folder_ ? folder_->path() : fs::path(news["folder"].as_text());
    if (!folder_ && news["data"] != data_) {
      throw UsageError("this rank reads other data than rank 0: " +
                       differences(news["data"], data_, {"dataset"}).front().str());
    }
    if (!folder_ && news["checkpoint"].is_text()) {
      checkpoint_ = guarded("every rank must see the run folder " + path_.string(),
                            [&] { return Checkpoints::trust(news["checkpoint"].as_text()); });
    }
    if (!news["extended_to"].is_none()) {
      steps_ = news["extended_to"].as_integer();
      Value& run = *experiment_.pipeline.tree.find("run");
      run.erase("epochs");
      run.set("steps", steps_);
      inform(fmt::format("`resume` has made {} longer, to {} steps", shown(path_),
                         with_commas(steps_)));
    }
    for (const auto& [name, length] : news["schedule_lengths"].entries())
      experiment_.pipeline.tree.find("optimizer")
          ->find(name)
          ->find("schedule")
          ->set("length", length);
    experiment_.group.set_roll_call_folder(path_);
  }

  int train(Progress& progress) {
    experiment_.build_graph();
    const Value initial =
        checkpoint_ ? experiment_.load_weights(*checkpoint_) : experiment_.load_initial_weights();
    Trainer trainer(experiment_, steps_);
    if (checkpoint_) trainer.restore(*checkpoint_);
    if (folder_) store_manifest(initial);
    announce();
    trainer.optimizers().warn_of_idle_end(steps_, shown(path_));

    const Stopwatch watch;
    const int signal = trainer.train(path_, folder_.get());
    progress = trainer.progress();
    const char* saved = experiment_.files.own() != nullptr
                            ? "saved; the same command goes on"
                            : "not saved, since the checkpointer is off";
    if (signal != 0) {
      inform(fmt::format("stopped by {} at step {}, which is {}",
                         start_.placement.launcher == "mpirun" ? "a signal" : signal_name(signal),
                         progress.step, saved));
    } else {
      if (!progress.stop_reason.empty()) inform("stopped early: " + progress.stop_reason);
      inform(fmt::format("finished at step {} after {:.1f} s, in {}", progress.step,
                         watch.seconds(), shown(path_)));
    }
    return signal;
  }

  void store_manifest(const Value& initial_weights) {
    Value now = circumstances(experiment_);
    if (!initial_weights.is_none()) now.set("initial_weights", initial_weights);
    Value manifest = folder_->manifest();
    if (checkpoint_) report_changes(manifest, now);
    if (start_.run && manifest["steps"].is_number() && steps_ > manifest["steps"].as_integer())
      manifest.set("extended_to", steps_);
    if (!start_.run && !checkpoint_) manifest.erase("extended_to");
    Value& lengths = manifest.set("schedule_lengths", Value::table());
    for (const auto& [name, table] : experiment_.pipeline.stages(Kind::optimizer)) {
      if (table["schedule"].is_table()) lengths.set(name, table["schedule"]["length"]);
    }
    if (!manifest.find("experiment")) manifest.set("experiment", identity_);
    manifest.set("steps", steps_);
    manifest.set("data", data_);
    manifest.set("facts", experiment_.datasets.open(experiment_.pipeline.run.train).info());
    for (const auto& [key, value] : now.entries()) manifest.set(key, value);

    // Variables are spent, and may hold secrets; the folder itself may be moved.
    Value tree = experiment_.pipeline.tree;
    tree.erase("vars");
    tree.find("run")->erase("dir");
    folder_->store(manifest, render_toml(tree));
  }

  void announce() const {
    const Machine& machine = experiment_.machine;
    const int ranks = experiment_.group.size();
    inform(fmt::format(
        "{} {}: {} steps on {}, {}, {}{} thread{}{}", checkpoint_ ? "resuming" : "training",
        checkpoint_ ? fmt::format("{} from step {}", shown(path_), checkpoint_->step())
                    : shown(path_),
        with_commas(steps_),
        machine.device.str() + (machine.gpu_name.empty() ? "" : " (" + machine.gpu_name + ")"),
        machine.precision, ranks > 1 ? fmt::format("{} ranks of ", ranks) : "", machine.threads,
        machine.threads > 1 ? "s" : "",
        machine.device.is_cpu() ? "" : fmt::format(" and {} for loading", machine.workers)));
    for (const std::string& line : parameter_counts(experiment_.pipeline, experiment_.weights))
      inform(line);
  }

  const Start& start_;
  Experiment experiment_;
  Value identity_;
  Value data_;
  std::int64_t steps_;
  fs::path path_;
  std::unique_ptr<RunFolder> folder_;  // On the first rank.
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace

Ending train(const Start& start) {
  if (start.run) {
    read_manifest(
        start.run->folder);  // A newer format is a better explanation than its unknown keys.
    check_overrides(start);
  }
  catch_stop_signals();
  return Session(start).run();
}

}  // namespace trainyard::host
