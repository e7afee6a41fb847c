#include "plan/used_fields.hpp"

#include "config/reader.hpp"

namespace trainyard::host {
namespace {

class Usage {
 public:
  explicit Usage(Registry& registry) : registry_(registry) {}

  void add(const std::string& name) { fields.insert(batch_field(name)); }

  void add_stage(Kind kind, const Value& table) {
    const Value schema = schema_of(kind, table);
    is_open |= !promises(schema, Promise::names_fields);
    for (const std::string& option : names_in(schema["properties"])) add_texts(table[option]);
  }

  void add_transform(const Value& table) {
    const Value schema = schema_of(Kind::transform, table);
    is_open |= schema.is_none() || promises(schema, Promise::reads_other_fields);
    if (is_open) return;
    for (const Wire& wire : plan_transform(table, schema).in) add(wire.field);
  }

  std::set<std::string, std::less<>> fields{"place", "path"};
  bool is_open = false;

 private:
  Value schema_of(Kind kind, const Value& table) {
    return table["use"].is_text() ? registry_.get(kind, table["use"]).schema_for(table) : Value();
  }

  void add_texts(const Value& value) {
    if (value.is_text()) add(value.as_text());
    if (value.is_list()) {
      for (const Value& item : value.items()) add_texts(item);
    } else if (value.is_table()) {
      for (const auto& [key, item] : value.entries()) {
        add(key);
        add_texts(item);
      }
    }
  }

  Registry& registry_;
};

}  // namespace

std::optional<std::set<std::string, std::less<>>> used_fields(const Plan& plan, Registry& registry,
                                                              const Names& outputs) {
  Usage usage(registry);
  for (const Names* ports : {&outputs, &plan.run.outputs}) {
    for (const std::string& port : *ports) usage.add(port);
  }
  for (const NodePlan& node : plan.nodes) {
    for (const Wire& wire : node.in) {
      if (wire.node == kBatch) usage.add(wire.field);
    }
    if (node.table["count"].is_text()) usage.add(node.table["count"].as_text());
  }
  for (const auto& entry : plan.stages(Kind::callback))
    usage.add_stage(Kind::callback, entry.second);
  for (const auto& [name, table] : plan.stages(Kind::dataset)) {
    usage.add_stage(Kind::collator, table["collator"]);
    for (const Value& transform : table["transforms"].items()) usage.add_transform(transform);
    for (const char* key : {"stratify", "group"}) {
      if (const Value& field = table["host"]["split"][key]; field.is_text())
        usage.add(field.as_text());
    }
  }
  for (const Reference& reference : plan.references) {
    const Names key = split_key(reference.key);
    const std::optional<Kind> kind = kind_named(key.front());
    if (reference.what != "dataset" || !kind) continue;
    usage.add_stage(*kind, plan.tree[key[0]][key[1]]);
    usage.is_open |= key[2] == "transforms" || key[2] == "collator";
  }
  return usage.is_open ? std::nullopt : std::optional(std::move(usage.fields));
}

}  // namespace trainyard::host
