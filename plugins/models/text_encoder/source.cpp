// What a text encoder takes from its source besides the sizes: its head, pooling and length.
#include "../../common/tokens/published.hpp"
#include "options.hpp"

namespace trainyard::text_encoder {
namespace {

// A source's own classifier keeps its classes. One that the pipeline asks for follows the data.
void choose_head(Value& options, const Value& given, const Value& config, const Value& trained) {
  const bool is_kept = given["head"].is_none() && given["classes"].is_none();
  if (!given["head"].is_none()) options.set("head", given["head"]);
  if (!is_kept) {
    options.erase("class_names");
    options.erase("head_config");
  }
  if (options["head"].is_none() || options["head"] == "none") {
    if (given["classes"].is_number() && given["classes"] != 0)
      throw OptionError("classes", R"(there is no classifier; add head = "sequence" or "token")");
    options.set("classes", 0);
    return;
  }
  options.erase("pooler");
  if (!is_kept) return;
  if (!trained.is_none()) {
    options.set("classes", trained["classes"]);
    return;
  }
  Value::List names;
  while (const Value* name = config["id2label"].find(std::to_string(names.size())))
    names.emplace_back(name->is_text() ? name->as_text() : name->str());
  options.set("classes", !names.empty()                     ? names.size()
                         : config["num_labels"].is_number() ? config["num_labels"]
                                                            : 2);
  options.set("class_names", Value::list(names));
  Value& kept = options.set("head_config", Value::table());
  for (const char* key :
       {"problem_type", "sbert_ce_default_activation_function", "sentence_transformers"}) {
    if (!config[key].is_none()) kept.set(key, config[key]);
  }
}

}  // namespace

Configured read_source(const Value& given, ModelSource& source) {
  const families::Reading reading(kind(), given, source);
  Value options = reading.options;
  choose_head(options, given, source.config(), reading.trained);
  const bool may_pool = options["classes"] == 0 && options["pooling"].is_none();
  if (may_pool && given["pooling"].is_none()) {
    const Value modules = read_sentence_modules(source);
    for (const auto& [name, value] : modules.entries()) options.set(name, value);
  }
  Configured configured = tokens::with_tokenizer_facts(options, given, source, reading.pipeline);
  for (const auto& [name, value] : given.entries()) options.set(name, value);
  const Value before = reading.pipeline.is_none()
                           ? Value()
                           : tokens::tokenizing_stage(reading.pipeline)["max_length"];
  configured.fact = [&source, may_pool, before, all = kind().completed(options),
                     others = configured.fact](const std::string& fact, bool is_named) -> Value {
    if (fact == "classifier") return all["head"] == "token" ? "token_classifier" : "classifier";
    if (fact != "max_length") return others(fact, is_named);
    const std::int64_t most =
        all["max_positions"].as_integer() - all["first_position"].as_integer();
    const Value meant = may_pool ? read_sentence_length(source) : before;
    return meant.is_number() && meant.as_number() < static_cast<double>(most) ? meant : most;
  };
  return configured;
}

}  // namespace trainyard::text_encoder
