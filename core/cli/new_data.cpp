#include "cli/new_data.hpp"

#include "config/interpolation.hpp"

namespace trainyard::cli {
namespace {

std::string first_path_option(const Value& table, Registry& registry) {
  for (const auto& [name, option] :
       registry.get(Kind::dataset, table["use"]).schema["properties"].entries()) {
    if ((option["format"] == "path" || option["items"]["format"] == "path") &&
        table.find(name) != nullptr)
      return name;
  }
  return "";
}

std::string usual_dataset(const Plan& plan) {
  if (!plan.validate.empty()) return plan.validate.front();
  warn(
      "the run has no validation set, so the new data passes through the training set's "
      "transforms, with any random ones");
  return plan.run.train;
}

}  // namespace

Arguments aimed_at_new_data(Arguments arguments) {
  const auto is_overlay = [](const std::string& file) { return file.ends_with(".toml"); };
  const auto data = std::ranges::stable_partition(arguments.inputs.begin() + 1,
                                                  arguments.inputs.end(), is_overlay);
  Value::List paths;
  for (const std::string& path : data) {
    if (!arguments.out.empty() && fs::weakly_canonical(arguments.out) == fs::weakly_canonical(path))
      throw UsageError(
          fmt::format("--out {} would replace the data itself; name another file", arguments.out));
    paths.emplace_back(without_references(path));
  }
  if (paths.empty()) {
    throw UsageError(
        "name the file or folder with the new data, as in `trainyard predict RUN new.csv`, or one "
        "of the pipeline's datasets with --dataset");
  }
  arguments.inputs.erase(data.begin(), data.end());

  Planner planner(arguments.sources(), Purpose::evaluate);
  const Plan plan = planner.resolve();
  // So that the answers are those of an export, on every machine.
  if (plan.run.precision == "auto" && !plan.run.cast_frozen)
    arguments.set.emplace_back("run.precision=fp32");
  arguments.dataset = usual_dataset(plan);
  const std::string key = "dataset." + arguments.dataset + ".";
  const Value& table = plan.tree["dataset"][arguments.dataset];
  const std::string option = table.is_none() ? "" : first_path_option(table, planner.registry());
  if (option.empty()) {
    throw UsageError(fmt::format(
        "dataset.{0} reads no files of its own, so it cannot be pointed at new ones; describe the "
        "new data in an overlay as [dataset.new], and use --dataset new --output NODE.PORT",
        arguments.dataset));
  }
  arguments.set.push_back(key + option + "=" +
                          (paths.size() == 1 ? paths.front() : Value::list(paths)).str());
  for (const auto& [name, value] : {std::pair("split", table["split"]),
                                    {"limit", table["limit"]},
                                    {"host.split", table["host"]["split"]}}) {
    if (!value.is_none()) arguments.unset.push_back(key + name);
  }
  if (!table["host"]["exclude"].items().empty()) arguments.unset.push_back(key + "host.exclude");
  return arguments;
}

}  // namespace trainyard::cli
