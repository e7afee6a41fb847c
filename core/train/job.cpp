#include "train/job.hpp"

#include "config/render.hpp"
#include "store/initial_weights.hpp"
#include "store/run_folder.hpp"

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
  return sources.is_stored ? read_manifest(sources.files.front().parent_path())["facts"] : Value();
}

// Everything that decides which collectives a rank issues, and what goes into them.
void check_same_pipeline(const Plan& plan, Group& group) {
  Value shared = plan.tree;
  for (const char* section : {"vars", "plugins", "logger"}) shared.erase(section);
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

}  // namespace

Job::Job(const Sources& sources, Purpose purpose, Placement placement)
    : placement_(std::move(placement)), planner_(sources, purpose), stages_(planner_.registry()) {
  const Plan draft = planner_.resolve();
  stages_.services().seed = draft.run.seed;
  stages_.services().device = choose_device(draft.tree["run"], placement_);
  join_ranks(draft);
  machine_ = set_up_machine(draft.run, placement_, stages_.services().device, group_);

  files_.emplace(draft, stages_);
  if (!sources.is_stored) configure_models(planner_, draft, *files_);
  datasets_.emplace(planner_.resolve(), stages_, stored_facts(sources));
  plan_.emplace(datasets_->complete(planner_));
  feed_.emplace(plan_->run, *datasets_,
                Feed::Layout{group_.rank(), group_.size(), machine_.workers, machine_.device});
}

void Job::join_ranks(const Plan& draft) {
  Services& services = stages_.services();
  placement_.timeout =
      std::chrono::milliseconds(std::llround(std::min(draft.run.timeout_seconds(), 2e6) * 1000));
  services.interfaces[Placement::kInterface] = &placement_;
  if (placement_.size == 1 && draft.stages(Kind::communicator).empty()) return;
  group_.join([&] { return create_communicator(draft, stages_); }, services.device,
              placement_.timeout);
  check_same_pipeline(draft, group_);
}

Graph& Job::graph() {
  if (!graph_) graph_.emplace(*plan_, stages_, group_, machine_.autocast);
  return *graph_;
}

}  // namespace trainyard::host
