#include "config/pipeline.hpp"

#include <algorithm>
#include <regex>

#include "config/interpolation.hpp"
#include "config/reader.hpp"

namespace trainyard::host {
namespace {

bool is_inline_kind(Kind kind) {
  return kind == Kind::transform || kind == Kind::collator || kind == Kind::schedule;
}

std::vector<fs::path> plugin_paths(const Value& document, Faults& faults) {
  Interpolator interpolator(document, [](auto&&...) { return std::nullopt; }, faults);
  const Value keys = Checker(document, nullptr, {}, faults)
                         .check(interpolator.expand(document["plugins"]),
                                OptionType<PluginKeys>::schema(), "plugins");
  for (const Value& path : keys["paths"].items()) {
    if (path.is_none() || fs::exists(path.as_text())) continue;
    faults.add(
        path, "plugins.paths", shown(path.as_text()) + " does not exist",
        "build the plugin, or say where it is; relative paths start at the working directory");
  }
  return read_keys<PluginKeys>(keys).paths;
}

// One pass over a document, with the facts known so far.
class Resolver {
 public:
  Resolver(const Value& document, Registry& registry, const DatasetFacts& facts, Faults& faults)
      : document_(document),
        registry_(registry),
        facts_(facts),
        faults_(faults),
        interpolator_(
            document, [this](const Names& path, const Value& at) { return fallback(path, at); },
            faults) {}

  Pipeline resolve() {
    Value expanded = interpolator_.expand(document_);
    if (expanded["checkpointer"].is_none()) {
      const Value stage = Value::table({{"use", "default"}});
      expanded.set("checkpointer", Value::table({{"main", stage}}));
    }
    Checker checker(
        expanded, &registry_,
        [this](const std::string& name, const Value& at) {
          return fact({"dataset", pipeline_.run.train, "info", name}, at);
        },
        faults_);
    check_sections(expanded, checker);
    for (const Kind kind : all_kinds()) {
      if (!is_inline_kind(kind)) check_stages(kind, expanded[kind_name(kind)], checker);
    }
    for (const Kind kind : {Kind::transform, Kind::collator, Kind::schedule}) {
      const Value& section = expanded[kind_name(kind)];
      for (const std::string& name : names_in(section)) {
        const std::string key = kind_name(kind) + ("." + name);
        if (checker.inlined().contains(key) || section[name]["enabled"] == false) continue;
        faults_.add(section[name], key, "nothing uses this stage",
                    fmt::format("write \"{}\" where the {} belongs", name, kind_name(kind)));
      }
    }
    pipeline_.validate = pipeline_.run.validate.value_or(Names());
    pipeline_.references = checker.references();
    pipeline_.environment = interpolator_.environment();
    return std::move(pipeline_);
  }

 private:
  void check_sections(const Value& expanded, Checker& checker) {
    Names sections{"extends", "unset", "vars", "plugins", "run"};
    for (const Kind kind : all_kinds()) sections.emplace_back(kind_name(kind));
    for (const auto& [name, value] : expanded.entries()) {
      if (std::ranges::count(sections, name) == 0 || name == "extends" || name == "unset") {
        faults_.add(value, "", fmt::format("unknown section '{}'", name),
                    expanded["vars"].find(name) != nullptr
                        ? fmt::format("did you mean 'vars.{}'?", name)
                        : suggest(name, sections));
      } else if (!value.is_table() && !value.is_none()) {
        faults_.add(value, name, "expected a table, got " + value.str().substr(0, 200),
                    fmt::format("write [{}{}]", name, kind_named(name) ? ".NAME" : ""));
      }
    }
    Value& tree = pipeline_.tree = with_origin(Value::table(), origin_of(expanded));
    if (expanded["vars"].is_table()) tree.set("vars", expanded["vars"]);
    if (expanded["plugins"].is_table()) {
      tree.set("plugins",
               checker.check(expanded["plugins"], OptionType<PluginKeys>::schema(), "plugins"));
    }
    Value run = expanded["run"].is_table() ? expanded["run"] : placed_at(Value::table(), expanded);
    if (run.find("validate") == nullptr) {
      const Value& val = expanded["dataset"]["val"];
      const bool has_val = !val.is_none() && val["enabled"] != false;
      run.set("validate", placed_at(has_val ? Value::list({"val"}) : Value::list(), run));
    }
    pipeline_.run = read_keys<RunKeys>(
        tree.set("run", checker.check(run, OptionType<RunKeys>::schema(), "run")));
  }

  void check_stages(Kind kind, const Value& section, Checker& checker) {
    if (!section.is_table()) return;
    if (section["use"].is_text()) {
      faults_.add(section, kind_name(kind), "a stage needs a name",
                  fmt::format("write [{}.NAME]", kind_name(kind)));
      return;
    }
    Value stages = Value::table();
    for (const auto& [name, table] : section.entries()) {
      const std::string key = kind_name(kind) + ("." + toml_key(name));
      if (toml_key(name) != name) {
        faults_.add(table, key, "this cannot name a stage", "use letters, digits, _ and -");
      }
      const Value stage = checker.check_stage(kind, table, key);
      if (stage != false) stages.set(name, stage);
    }
    // The order in which files name stages must not change a result.
    std::ranges::sort(stages.edit_entries(), {}, &Value::Table::value_type::first);
    pipeline_.tree.set(kind_name(kind), stages);
  }

  // `path` is dataset.NAME.info.KEY...
  Value fact(const Names& path, const Value& place) {
    Origin origin = origin_of(placed_at({}, place));
    origin.portable = origin.saved = "${" + join(path, ".") + "}";
    const Value gap = with_origin({}, origin);
    const Value& dataset = document_["dataset"][path[1]];
    const auto known = facts_.find(path[1]);
    if (dataset.is_none() || interpolator_.expand(dataset["enabled"]) == false) {
      faults_.add(place, "",
                  fmt::format("this needs {}, but there is no such dataset", origin.saved),
                  "add the dataset, or give the value");
    } else if (known == facts_.end()) {
      pipeline_.waiting.insert(path[1]);
    }
    if (known == facts_.end()) return gap;
    const Value* at = &known->second;
    for (auto part = path.begin() + 3; part != path.end(); ++part) {
      const Value* child = find_child(*at, *part);
      if (child == nullptr) {
        faults_.add(place, "", fmt::format("dataset.{} publishes no '{}'", path[1], *part),
                    "give the value, or " + suggest(*part, names_in(*at)));
        return gap;
      }
      at = child;
    }
    origin.saved.clear();
    return with_origin(*at, origin);
  }

  std::optional<Value> fallback(const Names& path, const Value& place) {
    if (path.size() >= 3 && path[0] == "dataset" && path[2] == "info") return fact(path, place);
    Value option;
    const std::optional<Kind> kind = kind_named(path[0]);
    if (path.size() == 2 && path[0] == "run") {
      option = OptionType<RunKeys>::schema()["properties"][path[1]];
    } else if (path.size() == 3 && kind && document_[path[0]].find(path[1]) != nullptr) {
      option = host_schema(*kind)["properties"][path[2]];
      const Value use = interpolator_.expand(document_[path[0]][path[1]]["use"]);
      Faults reported_later;
      const Component* component =
          use.is_text() ? registry_.find(*kind, use, "", reported_later) : nullptr;
      if (option.is_none() && component != nullptr)
        option = component->schema["properties"][path[2]];
    }
    if (const Value* name = option.find("fact")) {
      const Value train = interpolator_.expand(document_["run"]["train"]);
      return fact(
          {"dataset", train.is_text() ? train.as_text() : RunKeys().train, "info", name->as_text()},
          place);
    }
    return option["default"].is_none() ? std::nullopt : std::optional(option["default"]);
  }

  const Value& document_;
  Registry& registry_;
  const DatasetFacts& facts_;
  Faults& faults_;
  Interpolator interpolator_;
  Pipeline pipeline_;
};

void check_run(const Pipeline& pipeline, Purpose purpose, Faults& faults) {
  const Value& run = pipeline.tree["run"];
  if (run.find("steps") != nullptr && run.find("epochs") != nullptr) {
    faults.add(run["steps"], "run", "both steps and epochs are set", "keep one");
  }
  const std::string& name = pipeline.run.name;
  if (name.empty() || name.starts_with(".") || name.find_first_of("/@") != std::string::npos) {
    faults.add(run["name"], "run.name", run["name"].str() + " cannot name a folder",
               "leave out /, @ and a leading dot; run.dir places the folder");
  }
  if (!std::regex_match(pipeline.run.device.substr(0, 16),
                        std::regex(R"(auto|cpu|cuda(:\d\d?)?)"))) {
    faults.add(run["device"], "run.device", "unknown device " + run["device"].str(),
               "choose from: auto, cpu, cuda, cuda:N");
  }
  for (const std::string& set : pipeline.validate) {
    if (set != "train" && set != "time" && std::ranges::count(pipeline.validate, set) == 1)
      continue;
    faults.add(run["validate"], "run.validate",
               fmt::format("the figures {}/* would be logged twice", set),
               "validate each dataset once, and none named train or time");
  }
  for (const Kind kind : {Kind::checkpointer, Kind::communicator}) {
    if (pipeline.stages(kind).size() < 2) continue;
    faults.add(
        pipeline.stages(kind).back().second, kind_name(kind),
        "there can be only one, but there are " + join(names_in(pipeline.tree[kind_name(kind)])),
        "give them one name, or set enabled = false");
  }
  if (purpose != Purpose::train) return;
  if (run.find("steps") == nullptr && run.find("epochs") == nullptr) {
    faults.add(run, "run", "the run has no length", "add epochs = N or steps = N");
  }
  if (pipeline.tree["dataset"].find(pipeline.run.train) == nullptr && !run["train"].is_none()) {
    faults.add(run["train"], "run.train",
               fmt::format("there is no [dataset.{}]", pipeline.run.train),
               "add it, or name another with run.train");
  }
  for (const Kind kind : {Kind::loss, Kind::optimizer}) {
    if (!pipeline.stages(kind).empty()) continue;
    faults.add(pipeline.tree, "", fmt::format("the pipeline has no {}", kind_name(kind)),
               fmt::format("add a table [{}.NAME]", kind_name(kind)));
  }
}

void check_splits(const Pipeline& pipeline, Faults& faults) {
  for (const auto& [name, table] : pipeline.stages(Kind::dataset)) {
    const Value& split = table["split"];
    if (has_gaps(split)) continue;
    const Value::List range = split.is_list() ? split.items() : Value::List{0, split};
    if (range.size() == 2 && range[0].as_number() >= 0 &&
        range[0].as_number() < range[1].as_number() && range[1].as_number() <= 1) {
      continue;
    }
    faults.add(split, "dataset." + name + ".split", split.str() + " is no share of the samples",
               "write a number above 0 and up to 1, or a range such as [0.8, 0.9]");
  }
}

void check_references(const Pipeline& pipeline, Faults& faults) {
  for (const auto& [key, what, name] : pipeline.references) {
    if (what == "port") {
      const std::string doubt = doubt_output(name.as_text(), pipeline);
      if (!doubt.empty()) faults.add(name, key, name.str() + " cannot be shown", doubt);
      continue;
    }
    const Names known = what == "figure" ? logged_figures(pipeline) : names_in(pipeline.tree[what]);
    if (std::ranges::count(known, name.as_text()) > 0) continue;
    faults.add(
        name, key,
        fmt::format("there is no {} {}", what == "figure" ? "logged figure" : what, name.str()),
        suggest(name.as_text(), known));
  }
}

}  // namespace

std::set<std::string> Pipeline::training_sets() const {
  std::set<std::string> sets{run.train};
  for (std::size_t before = 0; before < sets.size();) {
    before = sets.size();
    for (const Reference& reference : references) {
      const Names key = split_key(reference.key);
      if (reference.what == "dataset" && key[0] == "dataset" && sets.contains(key[1])) {
        sets.insert(reference.name.as_text());
      }
    }
  }
  return sets;
}

Names logged_figures(const Pipeline& pipeline) {
  Names figures{"train/loss"};
  for (const std::string& set : pipeline.validate)
    figures.insert(figures.end(), {set + "/loss", set + "/bad_samples"});
  for (const NodePlan& node : pipeline.nodes) {
    if (node.kind == Kind::model) continue;
    if (node.runs_in(kTraining)) figures.push_back("train/" + node.name);
    for (const std::string& set : pipeline.validate) {
      if (node.runs_in(set)) figures.push_back(set + "/" + node.name);
    }
  }
  figures.insert(figures.end(), {"step", "epoch", "lr", "grad_norm", "loss_scale",
                                 "skipped_updates", "bad_samples", "time/samples_per_second",
                                 "time/steps_per_second", "time/callbacks", "time/data",
                                 "time/step", "time/log", "time/checkpoint", "time/eval"});
  figures.insert(figures.end(),
                 {"time/tokens_per_second", "time/device_peak_bytes", "time/tflops", "time/mfu"});
  if (pipeline.stages(Kind::optimizer).size() > 1) {
    for (const auto& entry : pipeline.stages(Kind::optimizer))
      figures.push_back("lr/" + entry.first);
  }
  return figures;
}

PipelineSource::PipelineSource(const Sources& sources, Purpose purpose)
    : document_(read_document(sources, faults_)),
      registry_(plugin_paths(document_, faults_)),
      purpose_(purpose) {}

void PipelineSource::add_defaults(const std::string& model, const Value& options,
                                  const Value& place) {
  Value& table = *document_.find("model")->find(model);
  for (const auto& [name, value] : options.entries()) {
    if (table.is_table() && table.find(name) == nullptr) table.set(name, placed_at(value, place));
  }
}

Pipeline PipelineSource::resolve(const DatasetFacts& facts) {
  Faults faults = faults_;
  Pipeline pipeline = Resolver(document_, registry_, facts, faults).resolve();
  check_run(pipeline, purpose_, faults);
  check_splits(pipeline, faults);
  pipeline.nodes = plan_nodes(pipeline, registry_, faults);
  check_references(pipeline, faults);
  faults.raise();
  return pipeline;
}

}  // namespace trainyard::host
