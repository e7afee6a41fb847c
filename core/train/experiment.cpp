#include "train/experiment.hpp"

#include "config/render.hpp"
#include "store/initial_weights.hpp"
#include "store/run_folder.hpp"

namespace trainyard::host {
namespace {

Shard shard_named(const std::string& name) {
  if (name == "optimizer") return Shard::optimizer;
  if (name == "gradients") return Shard::gradients;
  return name == "parameters" ? Shard::parameters : Shard::none;
}

Staged<Communicator> create_communicator(const Pipeline& pipeline, Stages& stages) {
  for (const auto& [name, table] : pipeline.stages(Kind::communicator)) {
    return stages.create<Communicator>(table, "communicator." + name);
  }
  const char* use = stages.services().device.is_cuda() ? "nccl" : "mpi";
  return stages.create<Communicator>(Value::table({{"use", use}}), use);
}

Value stored_facts(const Sources& sources) {
  return sources.is_stored ? read_manifest(sources.files.front().parent_path())["facts"] : Value();
}

// Everything that decides which collectives a rank issues, and what goes into them.
void check_same_pipeline(const Pipeline& pipeline, Group& group) {
  Value shared = pipeline.tree;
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

Experiment::Experiment(const Sources& sources, Purpose purpose, Placement placement)
    : placement(std::move(placement)),
      source(sources, purpose),
      pipeline(source.resolve()),
      stages(source.registry()),
      machine(start()),
      datasets(pipeline, stages, stored_facts(sources)),
      workers(machine.workers),
      files(pipeline, stages),
      weights(group, shard_named(pipeline.run.shard), machine.device) {
  if (!sources.is_stored) configure_models(source, pipeline, files);
  datasets.complete(source);
}

Machine Experiment::start() {
  Services& services = stages.services();
  services.seed = pipeline.run.seed;
  services.device = choose_device(pipeline.tree["run"], placement);
  placement.timeout =
      std::chrono::milliseconds(std::llround(std::min(pipeline.run.timeout_seconds(), 2e6) * 1000));
  services.interfaces[Placement::kInterface] = &placement;
  if (placement.size > 1 || !pipeline.stages(Kind::communicator).empty()) {
    group.join([&] { return create_communicator(pipeline, stages); }, services.device,
               placement.timeout);
    check_same_pipeline(pipeline, group);
  }
  return set_up_machine(pipeline.run, placement, services.device, group);
}

void Experiment::build_graph() {
  graph = std::make_unique<Graph>(pipeline, stages, weights, group, machine.autocast);
  if (weights.sharding().mode == Shard::parameters && weights.blocks().empty()) {
    warn("no model declares blocks, so shard = \"parameters\" saves no more than \"gradients\"");
  }
}

Value Experiment::load_initial_weights() {
  Value fingerprints = host::load_initial_weights(pipeline, weights, files);
  weights.synchronize();
  return fingerprints;
}

Value Experiment::load_weights(const Checkpoint& checkpoint, const std::string& set) {
  if (!checkpoint.has(weights_part(set))) {
    throw UsageError(fmt::format(
        "{} has no weight set '{}'; leave out --weights, or train with a callback that keeps it",
        shown(checkpoint.folder), set));
  }
  const bool partial = checkpoint.manifest["partial"] == true;
  Value fingerprints = partial ? host::load_initial_weights(pipeline, weights, files) : Value();
  files.open(checkpoint.file(weights_part(""))).load(weights.pieces(), weights, partial);
  if (!set.empty())
    files.open(checkpoint.file(weights_part(set))).load(weights.pieces(), weights, true);
  if (checkpoint.has("state"))
    files.open(checkpoint.file("state")).load(graph->state(), weights, true);
  weights.synchronize();
  return fingerprints;
}

std::int64_t Experiment::micro_batch_size() const {
  const std::int64_t share = (pipeline.run.batch_size + group.size() - 1) / group.size();
  return std::min(pipeline.run.micro_batch_size.number.value_or(share), pipeline.run.batch_size);
}

BatchPlan Experiment::training_plan() {
  const DatasetView& dataset = datasets.open(pipeline.run.train);
  return {dataset.keys().epoch_size.value_or(dataset.size()), pipeline.run.batch_size,
          micro_batch_size(), group.rank(), group.size()};
}

std::int64_t Experiment::planned_steps() {
  return pipeline.run.steps.value_or(pipeline.run.epochs.value_or(0) *
                                     training_plan().steps_per_epoch());
}

Loader::Stream Experiment::training_stream(std::int64_t first_step, std::int64_t end_step) {
  return {datasets.open(pipeline.run.train).training_order(pipeline.run.seed), training_plan(),
          Random(pipeline.run.seed).fork("training"), first_step, end_step};
}

Loader::Stream Experiment::evaluation_stream(const DatasetView& dataset) const {
  const BatchPlan plan{dataset.size(), micro_batch_size() * group.size(), micro_batch_size(),
                       group.rank(), group.size()};
  return {SampleOrder(dataset.size()), plan, Random(pipeline.run.seed).fork("evaluation"), 0,
          plan.steps_per_epoch()};
}

Names parameter_counts(const Pipeline& pipeline, const Weights& weights) {
  Names lines;
  for (const auto& entry : pipeline.stages(Kind::model)) {
    std::int64_t trainable = 0;
    std::int64_t frozen = 0;
    for (const Parameter* parameter : weights.parameters()) {
      if (parameter->name.starts_with(entry.first + "."))
        (parameter->trains ? trainable : frozen) += parameter->tensor.numel();
    }
    if (trainable + frozen == 0) continue;
    lines.push_back(fmt::format("model.{}: {} trainable and {} frozen parameters", entry.first,
                                with_commas(trainable), with_commas(frozen)));
  }
  return lines;
}

}  // namespace trainyard::host
