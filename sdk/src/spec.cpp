#include "trainyard/spec.hpp"

#include "trainyard/error.hpp"

namespace trainyard {
namespace {

Value& section(Value& schema, const char* name) {
  Value* found = schema.find(name);
  return found != nullptr ? *found : schema.set(name, Value::table());
}

const char* name_of(Promise promise) {
  constexpr std::array kNames{"capturable",   "maps_bytes",      "only_stacks",
                              "keeps_rows",   "takes_gradients", "reads_other_fields",
                              "names_fields", "splits",          "reads_stores"};
  return kNames.at(static_cast<std::size_t>(promise));
}

}  // namespace

bool has_type(const Value& value, const Value& schema) {
  const Value& type = schema["type"];
  switch (value.type()) {
    case Value::Type::boolean:
      return type == "boolean";
    case Value::Type::integer:
    case Value::Type::number:
      return type == "number" || type == "integer";
    case Value::Type::text:
      return type == "string";
    case Value::Type::list:
      return type == "array";
    case Value::Type::table:
      return type == "object";
    case Value::Type::none:
      break;
  }
  return false;
}

Value& OptionSpec::element() {
  Value* at = schema_;
  while (true) {
    if (Value* items = at->find("items")) {
      at = items;
    } else if (Value* values = at->find("additionalProperties")) {
      at = values;
    } else if (Value* choices = at->find("anyOf")) {
      at = &choices->edit_items().front();
    } else {
      return *at;
    }
  }
}

OptionSpec& OptionSpec::required() {
  schema_->erase("default");
  schema_->set("needed", true);
  return *this;
}

OptionSpec& OptionSpec::fact(const std::string& name) {
  schema_->erase("default");
  schema_->set("fact", name);
  return *this;
}

OptionSpec& OptionSpec::from_model(const std::string& fact) {
  schema_->set("modelFact", fact);
  return *this;
}

OptionSpec& OptionSpec::at_least(double limit) {
  element().set("minimum", limit);
  return *this;
}

OptionSpec& OptionSpec::at_most(double limit) {
  element().set("maximum", limit);
  return *this;
}

OptionSpec& OptionSpec::above(double limit) {
  element().set("exclusiveMinimum", limit);
  return *this;
}

OptionSpec& OptionSpec::below(double limit) {
  element().set("exclusiveMaximum", limit);
  return *this;
}

OptionSpec& OptionSpec::one_of(const std::vector<std::string>& choices) {
  element().set("enum", Value::list({choices.begin(), choices.end()}));
  return *this;
}

OptionSpec& OptionSpec::length(int count) {
  schema_->set("maxItems", count);
  return min_length(count);
}

OptionSpec& OptionSpec::min_length(int count) {
  schema_->set("minItems", count);
  return *this;
}

OptionSpec& OptionSpec::names(Kind kind) {
  element().set("names", kind_name(kind));
  return *this;
}

OptionSpec& OptionSpec::names_figure() {
  element().set("names", "figure");
  return *this;
}

OptionSpec& OptionSpec::names_port() {
  element().set("names", "port");
  return *this;
}

OptionSpec& OptionSpec::stage(Kind kind) {
  element().set("stage", kind_name(kind));
  return *this;
}

OptionSpec& OptionSpec::cadence() {
  element().set("format", "cadence");
  return *this;
}

OptionSpec& OptionSpec::time() {
  element().set("format", "time");
  return *this;
}

OptionSpec OptionSpec::alternative() {
  Value* items = schema_->find("items");
  Value* choices = (items != nullptr ? items : schema_)->find("anyOf");
  if (choices == nullptr) throw Error("alternative() needs an option that is a std::variant");
  return OptionSpec(choices->edit_items().back());
}

OptionSpec& OptionSpec::incidental() {
  schema_->set("incidental", true);
  return *this;
}

OptionSpec& OptionSpec::since(const std::string& release) {
  schema_->set("since", release);
  return *this;
}

OptionSpec& OptionSpec::secret() {
  schema_->set("secret", true);
  return *this;
}

Description::Description()
    : schema_(Value::table({{"type", "object"}, {"properties", Value::table()}})) {}

Description& Description::doc(const std::string& text) {
  schema_.set("description", text);
  return *this;
}

Description& Description::input(const std::string& name, const std::string& doc) {
  section(schema_, "inputs").set(name, Value::table({{"description", doc}}));
  return *this;
}

Description& Description::optional_input(const std::string& name, const std::string& doc) {
  section(schema_, "inputs").set(name, Value::table({{"description", doc}, {"optional", true}}));
  return *this;
}

Description& Description::output(const std::string& name, const std::string& doc) {
  section(schema_, "outputs").set(name, Value::table({{"description", doc}}));
  return *this;
}

Description& Description::any_input() {
  schema_.set("anyInput", true);
  return *this;
}

Description& Description::any_output() {
  schema_.set("anyOutput", true);
  return *this;
}

Description& Description::method(const std::string& name, const std::string& doc) {
  section(schema_, "methods").set(name, Value::table({{"description", doc}}));
  return *this;
}

Description& Description::method(const std::string& name, const std::string& doc,
                                 const std::string& port) {
  method(name, doc);
  section(schema_, "methods").find(name)->set("port", port);
  return *this;
}

Description& Description::promise(Promise promise) {
  section(schema_, "promises").set(name_of(promise), true);
  return *this;
}

bool promises(const Value& schema, Promise promise) {
  return schema["promises"][name_of(promise)] == true;
}

Description& Description::example(const std::string& toml) {
  Value examples = schema_["examples"];
  examples.edit_items().emplace_back(toml);
  schema_.set("examples", std::move(examples));
  return *this;
}

Description& Description::configure(Value (*options_for)(const Value& config)) {
  schema_.set("configurable", true);
  options_for_ = options_for;
  return *this;
}

OptionSpec Description::add_option(const std::string& name, Value type, Value fallback,
                                   const std::string& doc) {
  Value& options = section(schema_, "properties");
  if (options.find(name) != nullptr) throw Error("the option '", name, "' is declared twice");
  type.set("description", doc);
  if (!fallback.is_none()) type.set("default", std::move(fallback));
  return OptionSpec(options.set(name, std::move(type)));
}

}  // namespace trainyard
