#include <trainyard/inputs.hpp>

#include "interpreter.hpp"

namespace trainyard::python {
namespace {

struct CallableOptions {
  std::string target;
  std::map<std::string, Value> arguments;
  std::vector<std::filesystem::path> paths{"."};

  template <class Options>
  static void describe(Spec<Options>& spec, const char* what) {
    spec.option("target", &Options::target, c10::str("MODULE:CALLABLE, ", what)).required();
    spec.option("arguments", &Options::arguments,
                "Its keyword arguments. A table with a `target` is called in turn.");
    spec.option("paths", &Options::paths, "Folders to look for modules in first.");
    spec.check([](const Options& options) {
      if (std::ranges::count(options.target, ':') != 1 || options.target.starts_with(':') ||
          options.target.ends_with(':'))
        throw OptionError("target", "expected MODULE:CALLABLE, as in \"timm:create_model\"");
    });
  }

  Value table(const Context& context, const std::vector<std::string>& names = {}) const {
    return Value::table({{"target", target},
                         {"arguments", OptionType<decltype(arguments)>::write(arguments)},
                         {"paths", OptionType<decltype(paths)>::write(paths)},
                         {"names", Value::list({names.begin(), names.end()})},
                         {"device", context.device().str()},
                         {"seed", context.seed()}});
  }
};

NamedTensors tensors_of(const Fields& fields) {
  NamedTensors tensors;
  for (const auto& [name, field] : fields) tensors.emplace_back(name, field.tensor());
  return tensors;
}

// Tracks the modules and the files that the object was made from.
void track_inputs(const Object& object, const Context& context) {
  const Value inputs = parse_json(object.call("inputs").at("json").text());
  for (const auto& [module, file] : inputs["modules"].entries())
    track_code(context, "module " + module, file_fingerprint(file.as_text()));
  track_files(context, "arguments",
              OptionType<std::vector<std::filesystem::path>>::read(inputs["files"]));
}

class PythonModel final : public Model {
 public:
  struct Options : CallableOptions {
    std::vector<std::string> outputs{"output"};
    std::vector<std::string> blocks;
    std::variant<bool, std::map<std::string, Value>> compile = false;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "A torch.nn.Module. Its ports are the keyword arguments of its forward; a single one may "
        "have any name.");
    spec.any_input().any_output();
    CallableOptions::describe(spec, "which returns the module.");
    spec.option("outputs", &Options::outputs,
                "The names of what it returns, unless that is a dictionary.")
        .min_length(1);
    spec.option("blocks", &Options::blocks,
                "The class names of its repeated modules, such as \"LlamaDecoderLayer\". These are "
                "the units that `recompute` and run.shard = \"parameters\" work on.")
        .incidental();
    spec.option(
            "compile", &Options::compile,
            "True, or a table of keyword arguments for torch.compile, to compile each block, or "
            "the whole module if it has none.")
        .incidental();
  }

  PythonModel(const Options& options, Context& context)
      : context_(context),
        object_("Model", table_of(options, context),
                {{"declare_block", std::bind_front(&PythonModel::declare_block, this)},
                 {"run_block", std::bind_front(&PythonModel::run_block, this)}}) {
    track_inputs(object_, context);
  }

  Fields forward(const Fields& in) override { return object_.call("forward", in); }
  NamedTensors weights() override { return tensors_of(object_.call("weights")); }
  NamedTensors statistics() override { return tensors_of(object_.call("statistics")); }
  void set_training(bool training) override { object_.call(training ? "train" : "evaluate"); }

 private:
  static Value table_of(const Options& options, const Context& context) {
    Value table = options.table(context, options.outputs);
    table.set("blocks", OptionType<decltype(options.blocks)>::write(options.blocks));
    table.set("compile", OptionType<decltype(options.compile)>::write(options.compile));
    return table;
  }

  // Lists of tensors travel as the field `tensors`.
  static Tensors list_in(const Fields& fields) {
    Tensors tensors;
    for (const Field& field : fields.at("tensors").list()) tensors.push_back(field.tensor());
    return tensors;
  }
  static Fields as_list(const Tensors& tensors) {
    return {{"tensors", std::vector<Field>(tensors.begin(), tensors.end())}};
  }

  Fields declare_block(const Fields& in) {
    blocks_.push_back(context_.declare_block(list_in(in)));
    return {};
  }

  // Python keeps the other arguments of the call for as long as the host keeps its body.
  Fields run_block(const Fields& in) {
    const std::shared_ptr<const Field> call(new Field(in.at("call")), [this](const Field* name) {
      object_.call("forget", {{"call", *name}});
      delete name;
    });
    const Block block = blocks_.at(std::stoul(in.at("block").text()));
    return as_list(context_.block(block, list_in(in), [this, call](const Tensors& inputs) {
      Fields arguments = as_list(inputs);
      arguments.set("call", *call);
      return list_in(object_.call("run_body", arguments));
    }));
  }

  Context& context_;
  std::vector<Block> blocks_;
  Object object_;
};

class PythonLoss final : public Loss {
 public:
  using Options = CallableOptions;

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "A Python loss, with its keyword arguments as ports. It returns each term, a sum and a "
        "count, or the mean over the samples.");
    spec.any_input();
    CallableOptions::describe(spec, "a function, or a class whose instances are.");
  }

  PythonLoss(const Options& options, Context& context) : object_("Loss", options.table(context)) {
    track_inputs(object_, context);
  }

  NamedTensors state() override { return tensors_of(object_.call("statistics")); }

  LossTerms forward(const Fields& in) override {
    const Fields terms = object_.call("forward", in);
    return {terms.tensor("sum"), terms.tensor("count")};
  }

 private:
  Object object_;
};

class PythonDataset final : public Dataset {
 public:
  struct Options : CallableOptions {
    std::vector<std::string> fields{"image", "label"};
  };

  static void describe(Spec<Options>& spec) {
    spec.doc(
            "A Python dataset with __len__ and __getitem__. Its `classes`, if it has any, are "
            "facts.")
        .any_output();
    CallableOptions::describe(spec, "which returns the dataset.");
    spec.option("fields", &Options::fields,
                "The names of a sample's parts, unless it is a dictionary.")
        .min_length(1);
  }

  PythonDataset(const Options& options, Context& context)
      : object_("Dataset", options.table(context, options.fields)),
        facts_(parse_json(object_.call("facts").at("json").text())),
        size_(facts_["size"].as_integer()) {
    facts_.erase("size");
    track_inputs(object_, context);
  }

  std::int64_t size() const override { return size_; }
  Value info() const override { return facts_; }

  Fields get(std::int64_t index, Random& random) const override {
    return object_.call(
        "get", {{"index", std::to_string(index)}, {"seed", std::to_string(random.bits())}});
  }

 private:
  Object object_;
  Value facts_;
  std::int64_t size_;
};

}  // namespace
}  // namespace trainyard::python

TRAINYARD_EXPORT(model, python, trainyard::python::PythonModel)
TRAINYARD_EXPORT(loss, python, trainyard::python::PythonLoss)
TRAINYARD_EXPORT(dataset, python, trainyard::python::PythonDataset)
