#include "train/review.hpp"

#include "train/provenance.hpp"

namespace trainyard::host {
namespace {

using Command = Start::Command;

std::string how_to_restart(const Start& start) {
  return start.command == Command::resume ? "repeat the `trainyard run` that began it with "
                                            "--restart, which sets it aside and trains afresh"
                                          : "add --restart to set the run aside and train afresh";
}

}  // namespace

Review::Review(const Start& start, Job& job)
    : start_(start), job_(job), data_(data_fingerprints(job)) {}

void Review::check_resume(const Value& manifest) {
  const BatchPlan batches = batches_of_run(job_.feed().training_batches(), manifest);
  const std::int64_t steps = plan_time(job_.plan(), batches).steps;
  if (const Value& before = manifest["steps"];
      before.is_number() && steps < before.as_integer() && data_ == manifest["data"]) {
    throw UsageError(fmt::format(
        "a resume can only make a run longer, and this one is planned for {} steps, not {}",
        before.str(), steps));
  }
  if (start_.run.which != "last")
    judge(manifest, changed_inputs(manifest, data_, job_), false, false);
}

void Review::judge(const Value& manifest, const Changes& changes, bool is_finished,
                   bool is_forking) {
  Changes fresh;
  const std::string names = changed_names(manifest, job_.feed().training_set().info());
  if (!names.empty() && !is_forking)
    throw UsageError(fmt::format("{}\nRestore them, or {}.", names, how_to_restart(start_)));
  if (!names.empty() && reported_.insert(names).second) warn(names);
  std::ranges::copy_if(changes, std::back_inserter(fresh),
                       [&](const Change& change) { return reported_.insert(change.text).second; });
  if (fresh.empty()) return;

  const bool only_data = std::ranges::count(fresh, Role::data, &Change::role) == std::ssize(fresh);
  const std::string message =
      fmt::format("{} has changed since the checkpoint:{}",
                  only_data ? "the data" : "an input of the run", listed(fresh));
  const bool refuses = std::ranges::any_of(fresh, [&](const Change& change) {
    if (change.role == Role::code) return is_finished;
    return change.role == Role::data || start_.command == Command::run;
  });
  if (is_forking) return warn(message);
  if (!refuses || start_.allow_changed_data) {
    return warn(fmt::format("{}\n{}", message,
                            is_finished
                                ? "The result is that of the inputs as they were."
                                : "The run goes on. Otherwise, " + how_to_restart(start_) + "."));
  }
  throw UsageError(fmt::format("{}\nRestore it, {}, or {} with --allow-changed-data.", message,
                               how_to_restart(start_),
                               is_finished ? "take the old result" : "go on"));
}

void Review::check_ranks_agree() {
  if (job_.group().size() == 1) return;
  Value own = Value::table({{"dataset", data_}});
  for (auto& [key, input] : job_.inputs().all) {
    if (input.role == Role::data && input.remembered.contents.empty())
      own.set(key, input.fingerprint().contents);
  }
  const Value first = parse_json(job_.group().gather(to_json(own)).front());
  for (const Difference& difference : differences(first, own)) {
    if (!difference.before.is_none() && !difference.after.is_none())
      throw UsageError("this rank reads other data than rank 0: " + difference.str());
  }
}

void Review::compare(const Site& site, bool is_finished, const Changes& others) {
  check_ranks_agree();
  bool must_restart = false;
  try {
    if (site.folder && site.checkpoint) {
      Changes changes = changed_inputs(site.before, data_, job_);
      changes.insert(changes.end(), others.begin(), others.end());
      judge(site.before, changes, is_finished, site.is_forking());
    }
  } catch (const UsageError&) {
    must_restart = start_.restart == Start::Restart::if_changed;
    if (!must_restart) throw;
  }
  if (job_.group().sum({must_restart ? 1.0 : 0.0}).front() > 0) throw MustRestart();
}

void Review::record(const Site& site, Value& manifest) {
  manifest.set("data", data_);
  manifest.set("facts", job_.feed().training_set().info());
  const Value& before = site.before["inputs"];
  const bool takes_new = before.is_none() || has_changes() || site.is_forking();
  Value records = Value::table();
  for (const auto& [key, record] : before.entries()) {
    // The checkpoint stems from the weights that the run began with, whatever they are now.
    if (job_.inputs().all.contains(key) || key.ends_with(": weights")) records.set(key, record);
  }
  for (auto& [key, input] : job_.inputs().all) {
    const bool is_known = records.find(key) != nullptr;
    const bool takes =
        input.role != Role::weights
            ? is_known || takes_new
            : !site.checkpoint || (input.known && (start_.allow_changed_data || site.is_forking()));
    if (takes) records.set(key, record_of(input));
  }
  manifest.set("inputs", records);
}

}  // namespace trainyard::host
