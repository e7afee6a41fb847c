#include "published.hpp"

#include "../hub/hub.hpp"

namespace trainyard::tokens {
namespace {

// An address may name one file of the model.
std::string folder_of(const std::string& address) {
  const std::size_t end = hub::is_address(address) ? address.find('@') : std::string::npos;
  const std::filesystem::path path = address.substr(0, end);
  constexpr std::array kFiles{".bin", ".json", ".pt", ".pth", ".safetensors"};
  if (std::ranges::count(kFiles, path.extension()) == 0 || is_directory(path)) return address;
  return path.parent_path().string() + address.substr(std::min(end, address.size()));
}

TokenizerOptions options_of(const Value& tokenizer, const Value& added) {
  return {tokenizer.as_text(), OptionType<std::vector<std::string>>::read(added)};
}

Value first_with_tokenizer(const Value& value) {
  if (value["use"].is_text() && value["tokenizer"].is_text()) return value;
  Value::List inner = value.is_list() ? value.items() : Value::List();
  if (value.is_table()) {
    for (const auto& entry : value.entries()) inner.push_back(entry.second);
  }
  for (const Value& each : inner) {
    if (Value found = first_with_tokenizer(each); !found.is_none()) return found;
  }
  return {};
}

}  // namespace

Configured with_tokenizer_facts(Value options, const Value& given, ModelSource& source,
                                const Value& pipeline) {
  const Value before = pipeline.is_none() ? Value() : tokenizing_stage(pipeline);
  const Value tokenizer = before.is_none() && !source.address().empty()
                              ? folder_of(source.address())
                              : before["tokenizer"];
  const Value added =
      given["added_tokens"].is_none() ? before["added_tokens"] : given["added_tokens"];
  if (tokenizer.is_text() && !added.items().empty() && given["vocab_size"].is_none()) {
    const std::int64_t size = Tokenizer(options_of(tokenizer, added), source.context()).size();
    options.set("vocab_size", std::max(size, options["vocab_size"].as_integer()));
  }
  return {std::move(options), [tokenizer, added](const std::string& fact, bool /*is_named*/) {
            return fact == "tokenizer" ? tokenizer : fact == "added_tokens" ? added : Value();
          }};
}

std::map<std::string, std::string> published_files(const Tokenizer& tokenizer,
                                                   const std::filesystem::path& source,
                                                   const Context& context, const Value& changes) {
  auto [json, config] = tokenizer.files();
  // Some of transformers' own classes put their own rules in place of the file's.
  config.set("tokenizer_class", "PreTrainedTokenizerFast");
  if (const auto text = read_chat_template(source, context)) config.set("chat_template", *text);
  // Those classes also know these, which the source's config may therefore leave out.
  for (const auto& [name, capitals, small] : {std::tuple("pad_token", "[PAD]", "<pad>"),
                                              {"unk_token", "[UNK]", "<unk>"},
                                              {"mask_token", "[MASK]", "<mask>"},
                                              {"cls_token", "[CLS]", "<cls>"},
                                              {"sep_token", "[SEP]", "<sep>"}}) {
    const std::string token = tokenizer.special_token(name, {capitals, small});
    if (!token.empty()) config.set(name, token);
  }
  Value generation = Value::table();
  for (const auto& [name, token] :
       {std::pair("bos_token", tokenizer.bos()), {"eos_token", tokenizer.eos()}}) {
    const std::optional<std::int64_t> id = tokenizer.id_of(token);
    if (token.empty() || !id) continue;
    config.set(name, token);
    generation.set(name + std::string("_id"), *id);
  }
  for (const auto& [key, value] : changes.entries()) config.set(key, value);
  return {{"tokenizer.json", json},
          {"tokenizer_config.json", to_json(config, 2) + "\n"},
          {"generation_config.json", to_json(generation, 2) + "\n"}};
}

Value tokenizing_stage(const Value& pipeline) {
  const Value own = first_with_tokenizer(pipeline["dataset"][pipeline["run"]["train"].as_text()]);
  return own.is_none() ? first_with_tokenizer(pipeline["dataset"]) : own;
}

void add_tokenizer(Exporter::Folder& folder, const Exporter::Request& request,
                   const Context& context, const Value& changes) {
  const auto add = [&](const TokenizerOptions& options) {
    folder.files.merge(
        published_files(Tokenizer(options, context), options.tokenizer, context, changes));
  };
  if (const Value stage = tokenizing_stage(request.pipeline); !stage.is_none())
    return add(options_of(stage["tokenizer"], stage["added_tokens"]));
  if (!first_with_tokenizer(request.pipeline["model"]).is_none())
    return;  // That node adds its own.
  std::string reason = "no stage has one";
  for (const Value& source : request.table["weights"].items()) {
    try {
      const Value& path = source.is_table() ? source["path"] : source;
      return add(options_of(folder_of(path.as_text()), request.table["added_tokens"]));
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  context.log(Severity::warning, "the folder gets no tokenizer: " + reason);
}

}  // namespace trainyard::tokens
