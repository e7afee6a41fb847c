#include "train/session.hpp"

#include "config/reader.hpp"
#include "config/render.hpp"
#include "store/initial_weights.hpp"
#include "store/trained_weights.hpp"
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
    return Planner(sources, Purpose::train).resolve();
  };
  const Plan plan = resolve(start.sources);
  const Value& tree = plan.tree;
  Sources stored{{start.sources.files.front()}};
  if (!tree["plugins"].is_none()) stored.set.push_back("plugins=" + tree["plugins"].str());
  Names lines;
  for (const Difference& change : differences(resolve(stored).identity, plan.identity)) {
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
        job_(start.sources, Purpose::train, start.placement),
        identity_(job_.plan().identity),
        data_(data_fingerprints(job_)),
        timetable_(plan_time(job_.plan(), job_.feed().training_batches())) {}

  Ending run() {
    if (job_.group().is_first()) open_folder();
    share_folder();
    Progress progress =
        checkpoint_ ? Progress::load(checkpoint_->manifest["progress"]) : Progress();
    int signal = 0;
    if (progress.is_finished(timetable_.steps)) {
      inform(
          fmt::format("{} is finished; to make it longer: trainyard resume {} --set run.epochs=N",
                      shown(path_), shown(path_)));
    } else {
      signal = train(progress);
    }
    job_.group().close();
    if (signal != 0 || !folder_) return {signal};
    std::erase_if(progress.last_record.edit_entries(),
                  [](const auto& entry) { return entry.second.find("counts") != nullptr; });
    progress.last_record.set("run", shown(path_));
    return {0, progress.last_record};
  }

 private:
  void open_folder() {
    const RunKeys& keys = job_.plan().run;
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
      check_names(folder_->manifest()["facts"], job_.feed().datasets().info());
      check_data(folder_->manifest(), data_, start_.allow_changed_data);
    }
    if (start_.run ? fs::is_symlink(path.parent_path() / keys.name) : !keys.dir)
      folder_->link_as(keys.name);
  }

  void check_length(const Value& manifest) const {
    const Value& before = manifest["steps"];
    if (before.is_none() || timetable_.steps >= before.as_integer() || data_ != manifest["data"])
      return;
    throw UsageError(fmt::format(
        "a resume can only make a run longer, and this one is planned for {} steps, not {}",
        before.str(), timetable_.steps));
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
    news = parse_json(job_.group().gather(to_json(news)).front());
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
      timetable_.steps = news["extended_to"].as_integer();
      timetable_.is_extended = true;
      inform(fmt::format("`resume` has made {} longer, to {} steps", shown(path_),
                         with_commas(timetable_.steps)));
    }
    for (const auto& [name, length] : news["schedule_lengths"].entries())
      timetable_.schedule_lengths[name] = length.as_integer();
    job_.group().set_roll_call_folder(path_);
  }

  int train(Progress& progress) {
    const Value initial =
        checkpoint_
            ? load_trained_weights(job_.plan(), *checkpoint_, "", job_.graph(), job_.files())
            : load_initial_weights(job_.plan(), job_.graph().weights(), job_.files());
    Learner learner(job_, timetable_);
    if (checkpoint_) learner.restore(*checkpoint_);
    if (folder_) store_manifest(initial);
    announce();
    learner.optimizers().warn_of_idle_end(timetable_.steps, shown(path_));

    const Stopwatch watch;
    const int signal = train_to_end(job_, timetable_, learner, path_, folder_.get());
    progress = learner.progress();
    const char* saved = job_.files().own() != nullptr ? "saved; the same command goes on"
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
    Value now = circumstances(job_);
    if (!initial_weights.is_none()) now.set("initial_weights", initial_weights);
    Value manifest = folder_->manifest();
    if (checkpoint_) report_changes(manifest, now);
    if (start_.run && manifest["steps"].is_number() &&
        timetable_.steps > manifest["steps"].as_integer())
      manifest.set("extended_to", timetable_.steps);
    if (!start_.run && !checkpoint_) manifest.erase("extended_to");
    Value& lengths = manifest.set("schedule_lengths", Value::table());
    for (const auto& [name, length] : timetable_.schedule_lengths) lengths.set(name, length);
    if (!manifest.find("experiment")) manifest.set("experiment", identity_);
    manifest.set("steps", timetable_.steps);
    manifest.set("data", data_);
    manifest.set("facts", job_.feed().datasets().open(job_.plan().run.train).info());
    for (const auto& [key, value] : now.entries()) manifest.set(key, value);

    // Variables are spent, and may hold secrets; the folder itself may be moved.
    Value tree = timed_tree(job_.plan(), timetable_);
    tree.erase("vars");
    tree.find("run")->erase("dir");
    folder_->store(manifest, render_toml(tree));
  }

  void announce() {
    const Machine& machine = job_.machine();
    const int ranks = job_.group().size();
    inform(fmt::format(
        "{} {}: {} steps on {}, {}, {}{} thread{}{}", checkpoint_ ? "resuming" : "training",
        checkpoint_ ? fmt::format("{} from step {}", shown(path_), checkpoint_->step())
                    : shown(path_),
        with_commas(timetable_.steps),
        machine.device.str() + (machine.gpu_name.empty() ? "" : " (" + machine.gpu_name + ")"),
        machine.precision, ranks > 1 ? fmt::format("{} ranks of ", ranks) : "", machine.threads,
        machine.threads > 1 ? "s" : "",
        machine.device.is_cpu() ? "" : fmt::format(" and {} for loading", machine.workers)));
    for (const std::string& line : job_.graph().parameter_counts()) inform(line);
  }

  const Start& start_;
  Job job_;
  Value identity_;
  Value data_;
  Timetable timetable_;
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
