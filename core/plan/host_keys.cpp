#include "plan/host_keys.hpp"

#include <algorithm>

#include "registry/stores.hpp"

namespace trainyard::host {
namespace {

struct StageKeys {
  std::optional<std::string> use;
  std::optional<bool> enabled;
  HostKeys host;
  static void describe(Spec<StageKeys>& spec) {
    spec.option("use", &StageKeys::use, "The component, or plugin:component.");
    spec.option("enabled", &StageKeys::enabled, "False leaves the stage out.");
    spec.option("host", &StageKeys::host, "Further keys.");
  }
};

Value schema_for(Kind kind) {
  switch (kind) {
    case Kind::dataset:
      return OptionType<DatasetKeys>::schema();
    case Kind::transform:
      return OptionType<TransformKeys>::schema();
    case Kind::model:
      return OptionType<ModelKeys>::schema();
    case Kind::loss:
      return OptionType<LossKeys>::schema();
    case Kind::metric:
      return OptionType<NodeKeys>::schema();
    case Kind::optimizer:
      return OptionType<OptimizerKeys>::schema();
    case Kind::schedule:
      return OptionType<ScheduleKeys>::schema();
    case Kind::logger:
      return OptionType<LoggerKeys>::schema();
    case Kind::checkpointer:
      return OptionType<CheckpointerKeys>::schema();
    case Kind::store:
      return OptionType<StoreKeys>::schema();
    default:
      return {};
  }
}

}  // namespace

void PhaseKeys::describe(Spec<PhaseKeys>& spec) {
  spec.option("losses", &PhaseKeys::losses, "The losses whose weighted sum the phase lowers.")
      .required()
      .min_length(1)
      .names(Kind::loss);
  spec.option("optimizers", &PhaseKeys::optimizers,
              "The optimizers that step. Only their parameters get gradients.")
      .required()
      .min_length(1)
      .names(Kind::optimizer);
  spec.option("every", &PhaseKeys::every, "With 5, the phase runs in steps 5, 10, 15 and so on.")
      .at_least(1);
}

void PluginKeys::describe(Spec<PluginKeys>& spec) {
  spec.option("paths", &PluginKeys::paths, "Plugins, or folders of them, to search first.");
}

void NeedKeys::describe(Spec<NeedKeys>& spec) {
  spec.option("files", &NeedKeys::files, "The pipeline's file, and then any overlays.")
      .required()
      .min_length(1);
  spec.option("set", &NeedKeys::set,
              "What to change in it: a table of keys, or a list of KEY=VALUE as for --set.");
  spec.option("inherit", &NeedKeys::inherit,
              "Whether the overlays, --set and --unset of the command line apply to it too.");
}

void SplitKeys::describe(Spec<SplitKeys>& spec) {
  spec.option("stratify", &SplitKeys::stratify,
              "A field, such as label, whose values get the same shares in each part.");
  spec.option("group", &SplitKeys::group,
              "A field or column, such as patient. Samples with the same value stay in one part.");
  spec.option("stable", &SplitKeys::stable,
              "Each sample, or group, stays in its part when others are added. The shares are then "
              "only approximate, and `stratify` does not apply.");
}

void DatasetHostKeys::describe(Spec<DatasetHostKeys>& spec) {
  HostKeys::describe(spec);
  spec.option("split", &DatasetHostKeys::split,
              "How `split` chooses its samples. By default it is at random.");
  spec.option("exclude", &DatasetHostKeys::exclude,
              "The samples to leave out, each by its index or by its place, such as "
              "\"rows.csv:42\". All other samples keep their positions.")
      .since("0.2")
      .at_least(0);
}

void DatasetKeys::describe(Spec<DatasetKeys>& spec) {
  using K = DatasetKeys;
  spec.option("transforms", &K::transforms, "Applied to each sample, in order.")
      .stage(Kind::transform);
  spec.option("collator", &K::collator, "Joins samples into micro-batches.").stage(Kind::collator);
  spec.option("limit", &K::limit, "Use only the first so many samples.").at_least(1);
  spec.option("split", &K::split,
              "A seeded share of the samples, or a range [from, to] of shares.");
  spec.option("shuffle", &K::shuffle, "The order of training samples.")
      .alternative()
      .one_of({"blocks"});
  spec.option("epoch_size", &K::epoch_size, "Samples per epoch. By default all.").at_least(1);
  spec.option("max_bad_samples", &K::max_bad_samples, "Unreadable samples allowed per pass.")
      .incidental()
      .at_least(0);
  spec.option("host", &K::host, "Further keys.");
}

void TransformKeys::describe(Spec<TransformKeys>& spec) {
  spec.option("name", &TransformKeys::name, "Unique in its list. By default `use`.");
  spec.option("in", &TransformKeys::in, "The fields to read. By default the ports' names.");
  spec.option("out", &TransformKeys::out, "The fields to write. By default those that it read.");
}

void WeightSource::describe(Spec<WeightSource>& spec) {
  using K = WeightSource;
  spec.option("path", &K::path,
              "A file or folder of tensors, hf:ORG/NAME, or RUN, RUN@best or RUN@STEP.")
      .required();
  spec.option("rename", &K::rename,
              "From the file's names to the model's: a table of prefixes, or a list of "
              "[regular expression, replacement].");
  spec.option("only", &K::only, "Globs: load only these of the model's tensors.");
  spec.option("skip", &K::skip, "Globs: do not load these.");
  spec.option("grow", &K::grow, "Globs: these may have more rows than in the file.");
  spec.option("config", &K::config, "Take options that the model leaves out from its config.json.");
  spec.option("ignore_keys", &K::ignore_keys,
              "Keys of that config.json to read as if they were absent, such as \"text_config.x\".")
      .since("0.2");
}

void ModelHostKeys::describe(Spec<ModelHostKeys>& spec) {
  HostKeys::describe(spec);
  spec.option("weight_set", &ModelHostKeys::weight_set,
              "Makes a `same_as` node a teacher, which runs in evaluation mode and without "
              "gradients. It names a callback's weight set, such as \"ema\", or it is \"base\" for "
              "the model without its adapters.");
  spec.option("method", &ModelHostKeys::method,
              "A method that the model declares, to call in place of its forward pass.");
}

void ModelKeys::describe(Spec<ModelKeys>& spec) {
  NodeKeys::describe(spec);
  spec.option("same_as", &ModelKeys::same_as, "Run that model's weights on other inputs.")
      .names(Kind::model);
  spec.option("freeze", &ModelKeys::freeze, "True, or globs of parameters that do not train.");
  spec.option("recompute", &ModelKeys::recompute, "Rerun blocks in the backward pass, for memory.")
      .incidental();
  spec.option("weights", &ModelKeys::weights, "Initial weights; later sources win.");
  spec.option("host", &ModelKeys::host, "Further keys.");
}

void LossKeys::describe(Spec<LossKeys>& spec) {
  NodeKeys::describe(spec);
  spec.option("weight", &LossKeys::weight, "Its factor in the total.");
  spec.option("count", &LossKeys::count, "A batch field whose sum is the divisor.");
}

void RateScale::describe(Spec<RateScale>& spec) {
  spec.option("rule", &RateScale::rule, "How the rate grows.").one_of({"linear", "sqrt"});
  spec.option("batch_size", &RateScale::batch_size, "The batch size that `lr` is meant for.")
      .required()
      .at_least(1);
}

void GroupKeys::describe(Spec<GroupKeys>& spec) {
  spec.option("params", &GroupKeys::params, "Globs over NODE.PARAMETER, or @1d.")
      .required()
      .min_length(1);
  spec.option("lr", &GroupKeys::lr, "The group's own rate.").at_least(0);
}

void OptimizerHostKeys::describe(Spec<OptimizerHostKeys>& spec) {
  HostKeys::describe(spec);
  spec.option("layer_decay", &OptimizerHostKeys::layer_decay,
              "Each layer's rate is this share of the rate of the layer above it. The layers are a "
              "model's blocks, what comes before them, and what comes after them.")
      .above(0)
      .at_most(1);
  spec.option("layers", &OptimizerHostKeys::layers,
              "Other layers for `layer_decay`: a glob for each, from the lowest up. What no glob "
              "matches is the top layer, which has the full rate.")
      .min_length(1);
}

void OptimizerKeys::describe(Spec<OptimizerKeys>& spec) {
  using K = OptimizerKeys;
  spec.option("lr", &K::lr, "The learning rate.").at_least(0);
  spec.option("lr_scale", &K::lr_scale, "Scale the rate with run.batch_size.");
  spec.option("schedule", &K::schedule, "How the rate changes.").stage(Kind::schedule);
  spec.option("params", &K::params, "Globs over NODE.PARAMETER. By default all that are left.")
      .min_length(1);
  spec.option("groups", &K::groups, "Tables of `params` and other options; the first match wins.");
  spec.option("offload", &K::offload, "Keep the state, and step, on the CPU.").incidental();
  spec.option("host", &K::host, "Further keys.");
}

void ScheduleKeys::describe(Spec<ScheduleKeys>& spec) {
  spec.option("length", &ScheduleKeys::length, "By default the run's length at its first start.");
  spec.option("every", &ScheduleKeys::every, "How often the rate changes.");
}

void BestKeys::describe(Spec<BestKeys>& spec) {
  spec.option("metric", &BestKeys::metric, "A logged figure.").required().names_figure();
  spec.option("mode", &BestKeys::mode, "Which way is better.").required().one_of({"min", "max"});
}

void CheckpointerHostKeys::describe(Spec<CheckpointerHostKeys>& spec) {
  HostKeys::describe(spec);
  spec.option("sharded", &CheckpointerHostKeys::sharded,
              "Whether each rank writes its own share of a checkpoint. By default it does under "
              "run.mesh, and if run.dir is in a store.");
}

void CheckpointerKeys::describe(Spec<CheckpointerKeys>& spec) {
  using K = CheckpointerKeys;
  spec.option("every", &K::every, "When to save, besides at the end.").cadence();
  spec.option("keep", &K::keep, "How many of the newest to keep.").at_least(1);
  spec.option("best", &K::best, "Also save, and keep, the best step so far.");
  spec.option("only", &K::only, "Nodes or globs to save; they must cover all that trains.");
  spec.option("host", &K::host, "Further keys.");
}

void LoggerKeys::describe(Spec<LoggerKeys>& spec) {
  spec.option("ranks", &LoggerKeys::ranks, "Where it runs.").one_of({"first", "all"});
  spec.option("linger", &LoggerKeys::linger, "How many seconds the end of a run waits for it.")
      .at_least(0)
      .at_most(1e6);
}

const std::vector<Kind>& all_kinds() {
  static const std::vector<Kind> kinds = [] {
    std::vector<Kind> all;
    for (int i = 0; i <= static_cast<int>(Kind::store); ++i) all.push_back(Kind(i));
    return all;
  }();
  return kinds;
}

std::optional<Kind> kind_named(const std::string& name) {
  const auto found = std::ranges::find(all_kinds(), name, kind_name);
  return found == all_kinds().end() ? std::nullopt : std::optional(*found);
}

const Value& host_schema(Kind kind) {
  static const std::map<Kind, Value> schemas = [] {
    std::map<Kind, Value> all;
    for (const Kind each : all_kinds()) {
      Value& schema = all[each] = OptionType<StageKeys>::schema();
      const Value own = schema_for(each);
      for (const auto& [key, option] : own["properties"].entries()) {
        schema.find("properties")->set(key, option);
      }
    }
    return all;
  }();
  return schemas.at(kind);
}

}  // namespace trainyard::host
