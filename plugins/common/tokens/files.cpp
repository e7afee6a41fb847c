#include "files.hpp"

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

}  // namespace

TokenizerFiles read_files(const fs::path& source, const Context& context) {
  if (source == "builtin:bytes") return byte_tokenizer();
  std::optional<hub::Repository> repository;
  fs::path file =
      hub::is_address(source) ? fs::path(repository.emplace(source, context).path()) : source;
  if (repository ? file.extension() != ".json" : is_directory(file)) file /= "tokenizer.json";
  const auto find = [&](const fs::path& path) {
    return repository ? repository->fetch(path) : exists(path) ? std::optional(path) : std::nullopt;
  };
  const auto tokenizer = find(file);
  if (!tokenizer)
    throw Error("there is no ", file.string(),
                "; transformers' save_pretrained writes one, also from a tokenizer.model");
  const auto config = find(file.parent_path() / "tokenizer_config.json");
  return {read_text(*tokenizer, kMaxBytes),
          config ? parse_json(read_text(*config, kMaxBytes)) : Value()};
}

}  // namespace trainyard::tokens
