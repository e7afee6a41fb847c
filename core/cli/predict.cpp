// `predict`: a table of answers for new data, or a JSON line for each sample of a dataset.
#include "cli/new_data.hpp"
#include "train/evaluator.hpp"
#include "train/job.hpp"
#include "trainyard/literals.hpp"

namespace trainyard::cli {
namespace {

std::vector<Wire> parse_ports(const Names& outputs, const Plan& plan) {
  std::vector<Wire> ports;
  for (const std::string& output : outputs) {
    if (const std::string doubt = doubt_output(output, plan); !doubt.empty())
      throw UsageError(fmt::format("--output {}: {}", output, doubt));
    ports.push_back(wire_to(output));
  }
  return ports;
}

Names usual_outputs(const Plan& plan) {
  if (!plan.run.outputs.empty()) return plan.run.outputs;
  for (const Kind kind : {Kind::metric, Kind::loss}) {
    for (const NodePlan& node : plan.nodes) {
      Names outputs;
      for (const Wire& wire : node.in) {
        if (node.kind == kind && wire.node != kBatch)
          outputs.push_back(wire.node + "." + wire.field);
      }
      if (!outputs.empty()) return outputs;
    }
  }
  throw UsageError(
      "no metric or loss shows what the run predicts; name it with --output NODE.PORT");
}

std::optional<Field> row_of(const Field& field, std::size_t row, std::size_t rows) {
  if (field.is_list() && field.list().size() == rows) return field.list()[row];
  if (!field.is_tensor() || field.tensor().dim() == 0 ||
      std::cmp_not_equal(field.tensor().size(0), rows))
    return std::nullopt;
  return field.tensor()[static_cast<std::int64_t>(row)];
}

struct Predicted {
  std::int64_t index;
  Fields outputs;
  /// What the transform that describes predictions makes of them.
  Fields described;
};

// The describer gets the outputs by their ports, and the sample's other fields nested in `batch`.
void predict_each(Job& job, const Arguments& arguments, const Value& describer_table,
                  const std::function<void(const std::vector<Predicted>&)>& take) {
  const Plan& plan = job.plan();
  const std::vector<Wire> ports =
      parse_ports(arguments.outputs.empty() ? usual_outputs(plan) : arguments.outputs, plan);
  load_run(job, arguments, plan.run.eval_weights.value_or(""), {arguments.dataset});
  const auto describer = job.stages().create<Transform>(describer_table, "predict");
  const auto visit = [&](const MicroBatch& batch) {
    const auto rows = static_cast<std::size_t>(batch.samples());
    if (rows == 0) return;
    Fields outputs = job.graph().outputs(ports, batch);
    for (const auto& [port, field] : outputs) {
      if (!row_of(field, 0, rows))
        throw Error(port, " is ", field.summary(), ", not one row for each of ", rows, " samples");
      if (field.is_tensor()) outputs.set(port, field.tensor().cpu());
    }
    std::vector<Predicted> all;
    for (std::size_t row = 0; row < rows; ++row) {
      Predicted& one = all.emplace_back(Predicted{batch.indices[row]});
      for (const auto& [port, field] : outputs) one.outputs.set(port, *row_of(field, row, rows));
      Fields sample, known = one.outputs;
      for (const auto& [name, field] : batch.fields) {
        if (const auto own = row_of(field, row, rows)) sample.set(name, *own);
      }
      known.set(kBatch, Field(std::make_shared<NestedFields>(std::move(sample))));
      Random random = batch.keys[row];
      one.described = describer.call(&Transform::apply, known, random);
    }
    take(all);
  };
  const at::NoGradGuard no_gradients;
  Evaluator(job.feed(), job.graph(), job.machine().device)
      .visit_batches(job.feed().datasets().open(arguments.dataset), visit);
  job.close();
}

void print_lines(const Arguments& arguments) {
  if (!arguments.out.empty() || !arguments.format.empty())
    throw UsageError(
        "--out and --format are for new data; with --dataset, send the lines to a file with >");
  Job job(arguments.sources(), Purpose::evaluate, {.data = {arguments.outputs}});
  arguments.need_dataset(job.plan());
  warn_of_idle_settings(arguments, "predict");
  predict_each(job, arguments, Value::table({{"use", "prediction"}}),
               [](const std::vector<Predicted>& all) {
                 std::string text;
                 for (const Predicted& one : all) {
                   Value line = Value::table({{"index", one.index}});
                   for (const Fields* fields : {&one.described, &one.outputs}) {
                     for (const auto& [name, field] : *fields) line.set(name, value_of(field));
                   }
                   text += to_json(line) + "\n";
                 }
                 print(text);
               });
}

Value row_for(const Predicted& one, const DatasetView& dataset) {
  Value row = dataset.own_columns(one.index);
  if (row.is_none()) {
    Random random;
    const std::string place = dataset.place(one.index, random);
    row = place.empty() ? Value::table({{"index", one.index}})
                        : Value::table({{fs::exists(place) ? "path" : "place", shown(place)}});
  }
  for (const auto& [wanted, field] : one.described) {
    std::string name = wanted;
    for (int number = 2; row.find(name) != nullptr; ++number)
      name = fmt::format("{}_{}", wanted, number);
    row.edit_entries().emplace_back(name, value_of(field));
  }
  return row;
}

void write_table(const Arguments& arguments) {
  Job job(arguments.sources(), Purpose::evaluate, {.data = {arguments.outputs, arguments.dataset}});
  warn_of_idle_settings(arguments, "predict");
  Value file = Value::table(
      {{"use", "table_file"}, {"format", arguments.format.empty() ? "auto" : arguments.format}});
  if (!arguments.out.empty()) file.set("path", absolute_path(arguments.out).string());
  const auto writer = job.stages().create<Logger>(file, "--out");
  const fs::path masks =
      (arguments.out.empty() ? "predicted" : fs::path(arguments.out).replace_extension().string()) +
      "-masks";
  std::int64_t rows = 0;
  predict_each(job, arguments, Value::table({{"use", "answers"}, {"masks", masks.string()}}),
               [&](const std::vector<Predicted>& all) {
                 const DatasetView& dataset = job.feed().datasets().open(arguments.dataset);
                 for (const Predicted& one : all) writer.call(&Logger::log, row_for(one, dataset));
                 rows += std::ssize(all);
               });
  writer.call(&Logger::finish, Value::table({{"outcome", "finished"}}));
  if (!arguments.out.empty()) inform(fmt::format("wrote {} rows to {}", rows, arguments.out));
}

}  // namespace

int predict(const Arguments& arguments) {
  arguments.need_run();
  arguments.dataset.empty() ? write_table(aimed_at_new_data(arguments)) : print_lines(arguments);
  return 0;
}

}  // namespace trainyard::cli
