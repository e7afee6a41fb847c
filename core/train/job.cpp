#include "train/job.hpp"

#include <ATen/DeviceAccelerator.h>

#include "config/render.hpp"
#include "store/mirror.hpp"
#include "store/model_configs.hpp"
#include "store/run_folder.hpp"
#include "train/fit.hpp"
#include "train/progress.hpp"

namespace trainyard::host {
namespace {

Staged<Communicator> create_communicator(const Plan& plan, Stages& stages) {
  for (const auto& [name, table] : plan.stages(Kind::communicator)) {
    return stages.create<Communicator>(table, "communicator." + name);
  }
  const char* use = stages.services().device.is_cuda() ? "nccl" : "mpi";
  return stages.create<Communicator>(Value::table({{"use", use}}), use);
}

Value stored_facts(const Sources& sources) {
  return sources.is_stored ? read_manifest(sources.run_folder())["facts"] : Value();
}

// Everything that decides which collectives a rank issues, and what goes into them.
void check_same_pipeline(const Plan& plan, Group& group) {
  Value shared = plan.tree;
  for (const char* section : {"vars", "plugins", "needs", "logger", "store"}) shared.erase(section);
  for (const char* key : {"workers", "threads", "device"}) shared.find("run")->erase(key);
  const Names texts = group.gather(to_json(comparable(shared)));
  for (std::size_t rank = 1; rank < texts.size(); ++rank) {
    Names lines;
    for (const Difference& difference :
         differences(parse_json(texts[0]), parse_json(texts[rank]))) {
      lines.push_back(difference.str());
    }
    if (lines.empty()) continue;
    throw UsageError(fmt::format(
        "ranks 0 and {} were given different pipelines:\n  {}\nStart every rank with the same "
        "files, options and environment.",
        rank, join(lines, "\n  ")));
  }
}

std::optional<NeededRun> find_finished(const Need& need, const Placement& placement, Group& group) {
  const Job job(need.sources, Purpose::train, {placement, &group});
  const fs::path folder = folder_for(job.plan());
  const Value manifest = read_manifest(folder);
  if (manifest["experiment"] != job.plan().identity) return std::nullopt;
  const std::optional<Checkpoint> last = Checkpoints(folder).newest(false, /*weights_only=*/true);
  if (!last ||
      !Progress::load(last->manifest["progress"]).is_finished(manifest["steps"].as_integer()))
    return std::nullopt;
  return needed_run_in(folder);
}

}  // namespace

fs::path folder_for(const Plan& plan) {
  return local_folder(plan.run.dir.value_or(
      absolute_path(fmt::format("runs/{}-{}", plan.run.name, hash_of(plan.identity)))));
}

NeededRun needed_run_in(const fs::path& folder) {
  const Checkpoints checkpoints(folder);
  const std::vector<std::int64_t> steps = checkpoints.steps();
  return {true_name(folder), run_id(read_manifest(folder)),
          steps.empty()
              ? ""
              : Checkpoints::trust(checkpoints.folder_of(steps.back())).checksum(weights_part(""))};
}

Job::Job(const Sources& sources, Purpose purpose, const JobOptions& options)
    : placement_(options.placement),
      planner_(sources, purpose),
      stages_(planner_.registry()),
      group_(options.group != nullptr ? *options.group : *own_group_) {
  if (sources.is_stored) {
    const Value layout = read_manifest(sources.run_folder())["layout"];
    if (layout["mesh"].is_table() && layout["ranks"] == placement_.size)
      planner_.add_mesh(layout["mesh"]);
  }
  const Plan draft = planner_.resolve();
  check_needs(draft);
  stages_.services().seed = draft.run.seed;
  stages_.services().device = choose_device(draft.tree["run"], placement_);
  join_ranks(draft);
  form_mesh(draft, options.insists_on_mesh);
  meet_needs(draft, options);
  machine_ = set_up_machine(draft, placement_, stages_.services().device, group_);

  files_.emplace(draft, stages_);
  configure_models(planner_, planner_.resolve(), stages_, *files_,
                   sources.is_stored ? sources.run_folder() : fs::path());
  datasets_.emplace(planner_.resolve(), stages_, stored_facts(sources), purpose, options.data);
  plan_.emplace(datasets_->complete(planner_));
  if (!sources.is_stored && group_.is_first()) {
    for (const std::string& doubt : plan_->doubts) warn(doubt);
  }
  feed_.emplace(plan_->run, *datasets_,
                Feed::Layout{mesh_->batch().rank(), mesh_->batch().size(), machine_.workers,
                             machine_.device});
  if (!sources.is_stored || !feed_->wants_fit()) return;
  const Value fitted = read_manifest(sources.run_folder())[kFittedKey];
  if (fitted.is_number()) feed_->set_fitted(fitted.as_integer());
}

void Job::join_ranks(const Plan& draft) {
  Services& services = stages_.services();
  placement_.timeout =
      std::chrono::milliseconds(std::llround(std::min(draft.run.timeout_seconds(), 2e6) * 1000));
  services.interfaces[Placement::kInterface] = &placement_;
  if (&group_ == own_group_.get() &&
      (placement_.size > 1 || !draft.stages(Kind::communicator).empty()))
    group_.join([&] { return create_communicator(draft, stages_); }, services.device,
                placement_.timeout);
  if (!group_.has_communicator()) return;
  if (group_.device() != services.device) {
    raise_fault(draft.tree["run"]["device"], "run.device",
                "a needed run shares the ranks of the run that needs it, and those are on " +
                    group_.device().str(),
                "give both the same device");
  }
  check_same_pipeline(draft, group_);
}

void Job::form_mesh(const Plan& draft, bool insists) {
  const MeshShape shape =
      group_.size() > 1 || insists ? mesh_shape(draft, group_.size()) : MeshShape();
  if (const std::string doubt = doubt_about(draft, shape); !doubt.empty()) warn(doubt);
  mesh_.emplace(group_, shape, draft.run.shard != "none");
}

void Job::meet_needs(const Plan& draft, const JobOptions& options) {
  for (const Need& need : draft.needs) {
    const std::optional<NeededRun> run =
        options.meet ? options.meet(need, group_) : find_finished(need, placement_, group_);
    if (!run) continue;
    planner_.meet(need.name, *run);
    inputs().add("needs." + need.name, "weights", Role::weights, shown(run->folder),
                 [weights = run->weights] { return weights; });
  }
  if (const at::Device device = stages_.services().device; !draft.needs.empty() && device.is_cuda())
    at::accelerator::setDeviceIndex(device.index());
}

Graph& Job::graph() {
  if (!graph_) graph_.emplace(*plan_, stages_, *mesh_, machine_.autocast);
  return *graph_;
}

}  // namespace trainyard::host
