#include "registry/stages.hpp"

namespace trainyard::host {
namespace {

class StageContext final : public Context {
 public:
  StageContext(Stages& stages, std::string key)
      : stages_(stages), services_(stages.services()), key_(std::move(key)) {}

  const std::string& name() const override { return key_; }
  at::Device device() const override { return services_.device; }
  std::int64_t seed() const override { return services_.seed; }

  void log(Severity severity, const std::string& message) const override {
    (severity == Severity::warning ? warn : inform)(key_ + ": " + message);
  }

  std::unique_ptr<Stage> create(Kind kind, const Value& table) override {
    inner_.push_back(stages_.make_context(key_ + "." + table["use"].as_text()));
    return stages_.construct(kind, table, *inner_.back());
  }

  const Dataset& dataset(const std::string& name) override {
    return offered(services_.dataset, "dataset")(name);
  }
  std::vector<Random> sample_randoms() const override {
    return offered(services_.sample_randoms, "sample_randoms")();
  }
  Block declare_block(const Tensors& parameters) override {
    return offered(services_.declare_block, "declare_block")(parameters);
  }
  Tensors block(Block block, const Tensors& inputs,
                std::function<Tensors(const Tensors&)> body) override {
    return offered(services_.block, "block")(block, inputs, std::move(body));
  }

  void* query(std::string_view name) override {
    const auto found = services_.interfaces.find(name);
    return found == services_.interfaces.end() ? nullptr : found->second;
  }

 private:
  template <class Function>
  static const Function& offered(const Function& function, const char* name) {
    if (!function) throw Error("Context::", name, " cannot be called here; see context.hpp");
    return function;  // NOLINT(bugprone-return-const-ref-from-parameter): always a member.
  }

  Stages& stages_;
  const Services& services_;
  std::string key_;
  std::vector<std::unique_ptr<Context>> inner_;
};

}  // namespace

std::unique_ptr<Context> Stages::make_context(const std::string& key) {
  return std::make_unique<StageContext>(*this, key);
}

std::string Stages::culprit_of(Kind kind, const Value& table, const std::string& key) {
  return fmt::format("{}, from the plugin {}", key,
                     shown(registry_.get(kind, table["use"], key).file));
}

std::unique_ptr<Stage> Stages::construct(Kind kind, const Value& table, Context& context) {
  const Component& component = registry_.get(kind, table["use"], context.name());
  const std::string culprit = culprit_of(kind, table, context.name());
  const Blame blame(culprit);
  const auto files = TrackedInputs::files_in(component.schema["properties"], table);
  std::unique_ptr<Stage> stage = guarded(context.name(), [&] {
    try {
      return std::unique_ptr<Stage>(component.entry->create(table, context));
    } catch (const OptionError& error) {
      const Value* at = table.find(error.option());
      raise_fault(at != nullptr ? *at : table, context.name() + "." + error.option(), error.what());
    }
  });
  if (kind == Kind::logger || kind == Kind::checkpointer || kind == Kind::communicator)
    return stage;  // They change no result.
  const bool makes_batches =
      kind == Kind::dataset || kind == Kind::transform || kind == Kind::collator;
  inputs_.add_files(context.name(), makes_batches ? Role::data : Role::code, table, files);
  if (!component.is_bundled()) {
    inputs_.add(context.name(), "plugin", Role::code, shown(component.file),
                [file = component.file] { return file_fingerprint(file); });
  }
  return stage;
}

}  // namespace trainyard::host
