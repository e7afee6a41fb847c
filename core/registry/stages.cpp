#include "registry/stages.hpp"

#include "config/reader.hpp"
#include "registry/contexts.hpp"

namespace trainyard::host {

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
      raise_fault(nearest_to(error.option(), table), context.name() + "." + error.option(),
                  error.what());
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
