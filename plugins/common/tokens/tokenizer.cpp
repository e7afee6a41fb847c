#include "tokenizer.hpp"

namespace trainyard::tokens {
namespace {

void run(std::span<const Step> steps, TextView text, const Emit& emit) {
  if (steps.empty()) return emit(text);
  steps.front()(text, [&](TextView piece) { run(steps.subspan(1), piece, emit); });
}

bool is_space(std::string_view character) {
  static const Pattern space("\\s");
  bool found = false;
  space.cut(character,
            [&](std::size_t /*begin*/, std::size_t /*end*/, bool matches) { found = matches; });
  return found;
}

// Where the white space that ends at `end`, or starts at `begin`, starts or ends.
std::size_t before_space(std::string_view text, std::size_t end) {
  for (std::size_t at = end; at-- > 0;) {
    if (!starts_character(text[at])) continue;
    if (!is_space(text.substr(at, end - at))) break;
    end = at;
  }
  return end;
}

std::size_t after_space(std::string_view text, std::size_t begin) {
  while (begin < text.size() && is_space(text.substr(begin, character_size(text[begin]))))
    begin += character_size(text[begin]);
  return begin;
}

}  // namespace

Tokenizer::Tokenizer(const TokenizerOptions& options, const Context& context) {
  try {
    read(read_files(options.tokenizer, context), options.added_tokens);
  } catch (const simdjson::simdjson_error& error) {
    throw OptionError("tokenizer", options.tokenizer.string(),
                      " is damaged, or no tokenizer.json: ", error.what());
  } catch (const Error& error) {
    throw OptionError("tokenizer", options.tokenizer.string(), ": ", error.what());
  }
}

void Tokenizer::read(const TokenizerFiles& files, const std::vector<std::string>& more) {
  root_ = parser_.parse(files.tokenizer);
  config_ = files.config;
  vocabulary_ = Vocabulary::read(root_["model"].value());
  normalizers_ = read_normalizers(root_);
  pre_tokenizers_ = read_pre_tokenizers(root_);
  decoders_ = read_decoders(root_);
  frame_ = Frame::read(root_);
  for (std::vector<std::int64_t>* side = &prefix_; const Frame::Part& part : frame_.single) {
    if (part.text >= 0) side = &suffix_;
    if (part.text < 0) side->push_back(part.id);
  }

  for (const auto& [token, id] : vocabulary_->tokens()) {
    spellings_.resize(std::max<std::size_t>(spellings_.size(), id + 1));
    spellings_[id] = token;
  }
  if (simdjson::dom::array tokens; root_["added_tokens"].get(tokens) == simdjson::SUCCESS) {
    for (const Json token : tokens) add_token(parse_json(simdjson::minify(token)));
  }
  bos_ = special_token("bos_token", {"<s>", "<|begin_of_text|>", "<|endoftext|>"});
  eos_ = special_token("eos_token", {"</s>", "<|end_of_text|>", "<|endoftext|>"});
  for (const std::vector<std::string>& tokens : {{bos_, eos_}, more}) {
    for (const std::string& token : tokens) {
      if (!token.empty() && !added_ids_.contains(token)) add_token(special_token_entry(token));
    }
  }
}

// As in the `tokenizers` library, a new token takes the next id, whichever the file gives it.
void Tokenizer::add_token(const Value& token) {
  const std::string& content = token["content"].as_text();
  if (token["single_word"] == true) refuse("single_word token", content);
  if (content.empty()) return;
  const std::int64_t id = id_of(content).value_or(size());
  if (id == size()) spellings_.push_back(content);
  added_ids_[content] = id;
  added_.edit_items().emplace_back(token).set("id", id);
  if (token["special"] == true) {
    special_ids_.insert(id);
    vocabulary_->reserve(static_cast<std::int32_t>(id));
  }

  Added added{content, id, token["special"] == true, token["lstrip"] == true,
              token["rstrip"] == true};
  const bool normalized = token["normalized"] == true;
  if (normalized)
    run(normalizers_, Text().add(content, 0).view(),
        [&](TextView text) { added.pattern = text.bytes; });
  if (added.pattern.empty()) return;
  std::vector<Added>& rivals =
      added_index_[normalized ? 1 : 0][static_cast<std::uint8_t>(added.pattern[0])];
  rivals.insert(
      std::ranges::find_if(
          rivals, [&](const Added& other) { return other.pattern.size() < added.pattern.size(); }),
      added);
}

std::string Tokenizer::special_token(const char* key,
                                     std::initializer_list<const char*> usual) const {
  const Value& named = config_[key].is_table() ? config_[key]["content"] : config_[key];
  if (named.is_text()) return named.as_text();
  const auto* found =
      std::ranges::find_if(usual, [&](const char* token) { return added_ids_.contains(token); });
  return found == usual.end() || config_.find(key) != nullptr ? "" : *found;
}

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const {
  if (const auto found = added_ids_.find(token); found != added_ids_.end()) return found->second;
  return vocabulary_->id_of(token);
}

std::optional<std::pair<std::size_t, std::size_t>> Tokenizer::find_special(
    std::string_view text) const {
  std::optional<std::pair<std::size_t, std::size_t>> first;
  for (const std::int64_t id : special_ids_) {
    const std::size_t at = text.find(spellings_[id]);
    if (at != std::string_view::npos && (!first || at < first->first))
      first.emplace(at, at + spellings_[id].size());
  }
  return first;
}

void Tokenizer::split_at_added(TextView text, const AddedIndex& index, Encoding& out,
                               const Emit& rest) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.bytes.size();) {
    const std::vector<Added>& rivals = index[static_cast<std::uint8_t>(text.bytes[at])];
    const auto added = std::ranges::find_if(rivals, [&](const Added& token) {
      return text.bytes.substr(at).starts_with(token.pattern);
    });
    if (added == rivals.end()) {
      ++at;
      continue;
    }
    const std::string_view marks = text.marks.substr(at, added->pattern.size());
    const std::size_t begin = added->strips_left ? before_space(text.bytes, at) : at;
    at += marks.size();
    if (added->special &&
        !std::ranges::all_of(marks, [](char mark) { return (mark & kTrusted) != 0; })) {
      out.spelt = added->id;
      continue;
    }
    if (begin > done) rest(text.part(done, begin));
    out.ids.push_back(added->id);
    out.targets.push_back((marks.back() & kTarget) != 0);
    done = at = added->strips_right ? after_space(text.bytes, at) : at;
  }
  if (done < text.bytes.size()) rest(text.part(done, text.bytes.size()));
}

Encoding Tokenizer::encode(const Text& text) const {
  if (!simdjson::validate_utf8(text.bytes)) throw Error("the text is not valid UTF-8");
  Encoding out;
  split_at_added(text.view(), added_index_[0], out, [&](TextView raw) {
    run(normalizers_, raw, [&](TextView normalized) {
      split_at_added(normalized, added_index_[1], out, [&](TextView plain) {
        run(pre_tokenizers_, plain, [&](TextView word) { vocabulary_->encode(word, out); });
      });
    });
  });
  return out;
}

Encoding Tokenizer::encode_framed(std::string_view text) const {
  Encoding row = encode(Text().add(text, 0));
  row.targets.clear();
  row.ids.insert(row.ids.begin(), prefix_.begin(), prefix_.end());
  row.ids.insert(row.ids.end(), suffix_.begin(), suffix_.end());
  return row;
}

void Tokenizer::open_to_text(const std::vector<std::string>& tokens, bool all) {
  for (AddedIndex& index : added_index_) {
    for (std::vector<Added>& rivals : index) {
      for (Added& token : rivals)
        token.special &= !all && std::ranges::count(tokens, spellings_[token.id]) == 0;
    }
  }
}

std::string spelt_warning(const Tokenizer& tokenizer, std::int64_t id) {
  return "spells the special token " + tokenizer.spelling(id) +
         ", which stays plain text; if the token is meant, set special_tokens_in_text = true";
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids, bool keep_special) const {
  std::vector<std::string> tokens;
  for (const std::int64_t id : ids) {
    if (id >= 0 && id < size() && (keep_special || !special_ids_.contains(id)))
      tokens.push_back(spellings_[id]);
  }
  for (const Decoder& decoder : decoders_) decoder(tokens);
  return c10::Join(decoders_.empty() ? " " : "", tokens);
}

TokenizerFiles Tokenizer::files() const {
  std::string json = "{";
  for (const auto [key, value] : root_.get_object()) {
    if (key == "added_tokens") continue;
    json += to_json(std::string(key)) + ":" + simdjson::minify(value) + ",";
  }
  return {json + "\"added_tokens\":" + to_json(added_) + "}", config_};
}

}  // namespace trainyard::tokens
