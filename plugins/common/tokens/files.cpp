#include "files.hpp"

#include <trainyard/inputs.hpp>

#include "../hub/hub.hpp"
#include "steps.hpp"

namespace trainyard::tokens {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxBytes = 256 << 20;

// Each byte is its own id; <s> and </s> follow.
TokenizerFiles byte_tokenizer() {
  Value vocabulary = Value::table();
  for (int byte = 0; byte < 256; ++byte) vocabulary.set(byte_characters()[byte], byte);
  const Value bytes = parse_json(
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false})");
  const Value model =
      Value::table({{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Value::list()}});
  return {
      to_json(Value::table(
          {{"version", "1.0"}, {"pre_tokenizer", bytes}, {"decoder", bytes}, {"model", model}})),
      Value::table({{"bos_token", "<s>"}, {"eos_token", "</s>"}})};
}

// A tokenizer.json here or on the hub, and the files beside it.
class Folder {
 public:
  Folder(const fs::path& source, const Context& context) : file(source) {
    if (hub::is_address(source)) file = repository_.emplace(source, context).path();
    if (repository_ ? file.extension() != ".json" : is_directory(file)) file /= "tokenizer.json";
  }

  std::optional<std::string> read(const fs::path& name, bool may_download = true) {
    std::optional<fs::path> path = file.parent_path() / name;
    if (repository_) path = may_download ? repository_->fetch(*path) : repository_->cached(*path);
    return path && exists(*path) ? std::optional(read_text(*path, kMaxBytes)) : std::nullopt;
  }

  fs::path file;

 private:
  std::optional<hub::Repository> repository_;
};

constexpr const char* kChatTemplate = "chat_template.jinja";

}  // namespace

TokenizerFiles read_files(const fs::path& source, const Context& context) {
  if (source == "builtin:bytes") return byte_tokenizer();
  Folder folder(source, context);
  const auto tokenizer = folder.read(folder.file.filename());
  if (!tokenizer)
    throw Error("there is no ", folder.file.string(),
                "; transformers' save_pretrained writes one, also from a tokenizer.model");
  const auto config = folder.read("tokenizer_config.json");
  track_data(context, "tokenizer", Digest().add(*tokenizer).add(config.value_or("")).hex());
  if (const auto text = folder.read(kChatTemplate, /*may_download=*/false))
    track_data(context, "chat_template", Digest().add(*text).hex());
  return {*tokenizer, config ? parse_json(*config) : Value()};
}

std::optional<std::string> read_chat_template(const fs::path& source, const Context& context) try {
  return source == "builtin:bytes" ? std::nullopt : Folder(source, context).read(kChatTemplate);
} catch (const Error& error) {
  context.log(Severity::warning, c10::str("its chat template may be missing: ", error.what()));
  return std::nullopt;
}

}  // namespace trainyard::tokens
