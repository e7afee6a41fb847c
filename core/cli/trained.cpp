// The commands that use trained weights.
#include "cli/commands.hpp"
#include "config/reader.hpp"
#include "store/run_folder.hpp"
#include "train/provenance.hpp"
#include "train/validation.hpp"

namespace trainyard::cli {
namespace {

Value nested(const at::Tensor& tensor) {
  if (tensor.dim() > 0) {
    Value::List items;
    for (const at::Tensor& part : tensor.unbind()) items.push_back(nested(part));
    return Value::list(std::move(items));
  }
  if (tensor.scalar_type() == at::kBool) return tensor.item<bool>();
  if (!tensor.is_floating_point()) return tensor.item<std::int64_t>();
  if (tensor.scalar_type() == at::kDouble) return tensor.item<double>();
  return std::strtod(fmt::format("{}", tensor.item<float>()).c_str(),
                     nullptr);  // No more digits than it has.
}

Value value_of(const Field& field) {
  if (field.is_text()) return field.text();
  if (!field.is_list()) return nested(field.tensor().cpu());
  Value::List items;
  for (const Field& item : field.list()) items.push_back(value_of(item));
  return Value::list(std::move(items));
}

std::vector<Wire> parse_ports(const Names& outputs, const Pipeline& pipeline) {
  std::vector<Wire> ports;
  for (const std::string& output : outputs) {
    if (const std::string doubt = doubt_output(output, pipeline); !doubt.empty())
      throw UsageError(fmt::format("--output {}: {}", output, doubt));
    ports.push_back(wire_to(output));
  }
  return ports;
}

// Logits with one column for each class also give the likeliest one's name.
void add_classes(std::vector<Value>& lines, const Field& logits, const Value::List& names) {
  if (!logits.is_tensor() ||
      logits.tensor().sizes() != at::IntArrayRef{std::ssize(lines), std::ssize(names)})
    return;
  const auto [probabilities, classes] = logits.tensor().cpu().softmax(1, at::kFloat).max(1);
  for (std::int64_t i = 0; i < std::ssize(lines); ++i) {
    lines[i].set("class", names[classes[i].item<std::int64_t>()]);
    lines[i].set("probability", nested(probabilities[i]));
  }
}

std::string prediction_lines(const Fields& outputs, const MicroBatch& batch,
                             const Value& class_names) {
  std::vector<Value> lines;
  for (const std::int64_t index : batch.indices) lines.push_back(Value::table({{"index", index}}));
  if (const Field* paths = batch.fields.find("path");
      paths != nullptr && paths->is_list() && paths->list().size() == lines.size()) {
    for (std::size_t i = 0; i < lines.size(); ++i) lines[i].set("path", value_of(paths->list()[i]));
  }
  for (const auto& [port, field] : outputs) {
    if (port.ends_with(".logits") && lines.front().find("class") == nullptr)
      add_classes(lines, field, class_names.items());
    const Value rows = value_of(field);
    if (!rows.is_list() || rows.items().size() != lines.size()) {
      throw Error(port, " is ", field.summary(), ", not one row for each of ", lines.size(),
                  " samples");
    }
    for (std::size_t i = 0; i < lines.size(); ++i) lines[i].set(port, rows.items()[i]);
  }
  std::string text;
  for (const Value& line : lines) text += to_json(line) + "\n";
  return text;
}

}  // namespace

std::int64_t load_run(Experiment& experiment, const RunAddress& run,
                      const std::string& weight_set) {
  const Value manifest = read_manifest(run.folder);
  const Checkpoint checkpoint = Checkpoints(run.folder).find(run.which);
  experiment.build_graph();
  report_changes(
      manifest,
      Value::table({{"initial_weights", experiment.load_weights(checkpoint, weight_set)}}));
  return checkpoint.step();
}

int eval(const Arguments& arguments) {
  const std::optional<RunAddress> run = arguments.run();
  if (!run && !fs::is_regular_file(arguments.inputs.front())) arguments.need_run();
  Experiment experiment(arguments.sources(), Purpose::evaluate, arguments.placement);
  if (experiment.pipeline.validate.empty()) {
    throw UsageError(
        "there is nothing to validate on: add [dataset.val], or name datasets in run.validate");
  }
  Value result = Value::table();
  if (run) {
    result.set("step",
               load_run(experiment, *run, experiment.pipeline.run.eval_weights.value_or("")));
  } else {
    experiment.build_graph();
    experiment.load_initial_weights();
    if (std::ranges::all_of(experiment.pipeline.stages(Kind::model), [](const auto& entry) {
          return entry.second["weights"].items().empty();
        })) {
      warn(
          "no model has `weights`, so these are the figures of untrained ones; name a run folder "
          "for trained ones");
    }
  }
  const Value figures = validate(experiment, "");
  for (const auto& [name, figure] : figures.entries()) result.set(name, figure);
  experiment.group.close();
  if (experiment.group.is_first()) print(to_json(result) + "\n");
  return 0;
}

int predict(const Arguments& arguments) {
  const RunAddress run = arguments.need_run();
  Experiment experiment(arguments.sources(), Purpose::evaluate);
  const Pipeline& pipeline = experiment.pipeline;
  arguments.need_dataset(pipeline);
  const std::vector<Wire> ports = parse_ports(arguments.outputs, pipeline);
  load_run(experiment, run, pipeline.run.eval_weights.value_or(""));

  const at::NoGradGuard no_gradients;
  const DatasetView& dataset = experiment.datasets.open(arguments.dataset);
  const Value class_names = experiment.datasets.info()["class_names"];
  visit_batches(experiment, dataset, [&](const MicroBatch& batch) {
    if (batch.samples() > 0)
      print(prediction_lines(experiment.graph->outputs(ports, batch), batch, class_names));
  });
  experiment.group.close();
  return 0;
}

}  // namespace trainyard::cli
