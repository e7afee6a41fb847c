#include <map>
#include <trainyard/value.hpp>

#include "steps.hpp"

namespace trainyard::tokens {
namespace {

// With U+FFFD for what is not UTF-8.
std::string mended(const std::string& bytes) { return parse_json(to_json(bytes)).as_text(); }

void from_characters(std::vector<std::string>& tokens) {
  static const std::map<std::string, char, std::less<>> bytes = [] {
    std::map<std::string, char, std::less<>> all;
    for (int byte = 0; byte < 256; ++byte) all[byte_characters()[byte]] = static_cast<char>(byte);
    return all;
  }();
  std::string joined;
  for (const std::string& token : tokens) {
    std::string decoded;
    std::size_t at = 0;
    for (auto found = bytes.end();
         at < token.size() &&
         (found = bytes.find(token.substr(at, character_size(token[at])))) != bytes.end();
         at += found->first.size())
      decoded += found->second;
    joined += at < token.size() ? token : decoded;  // An added token is spelt plainly.
  }
  tokens = {mended(joined)};
}

void from_fallback_bytes(std::vector<std::string>& tokens) {
  std::vector<std::string> result;
  std::string bytes;
  const auto flush = [&] {
    if (!simdjson::validate_utf8(bytes)) {
      result.insert(result.end(), bytes.size(), "\ufffd");
    } else if (!bytes.empty()) {
      result.push_back(bytes);
    }
    bytes.clear();
  };
  for (const std::string& token : tokens) {
    if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) {
      bytes += static_cast<char>(std::strtol(&token[3], nullptr, 16));
      continue;
    }
    flush();
    result.push_back(token);
  }
  flush();
  tokens = std::move(result);
}

Decoder replace_in_each(const Pattern& pattern, const std::string& content,
                        std::size_t count = SIZE_MAX) {
  return [=](std::vector<std::string>& tokens) {
    for (std::string& token : std::span(tokens).first(std::min(count, tokens.size())))
      token = replaced(Text().add(token, 0).view(), pattern, content).bytes;
  };
}

Decoder strip(Json options) {
  return
      [content = text_entry(options, "content"), start = entry<std::int64_t>(options, "start", 0),
       stop = entry<std::int64_t>(options, "stop", 0)](std::vector<std::string>& tokens) {
        for (std::string& token : tokens) {
          for (std::int64_t i = 0; i < start && !content.empty() && token.starts_with(content); ++i)
            token.erase(0, content.size());
          for (std::int64_t i = 0; i < stop && !content.empty() && token.ends_with(content); ++i)
            token.resize(token.size() - content.size());
        }
      };
}

// With `cleanup`, no space stands before punctuation and English contractions.
Decoder join_word_pieces(Json options) {
  return [prefix = text_entry(options, "prefix", "##"),
          cleans = entry(options, "cleanup", true)](std::vector<std::string>& tokens) {
    constexpr std::array kClinging{".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (std::size_t i = 1; i < tokens.size(); ++i) {
      const auto starts = [&](const char* start) { return tokens[i].starts_with(start); };
      if (tokens[i].starts_with(prefix)) {
        tokens[i].erase(0, prefix.size());
      } else if (!cleans || std::ranges::none_of(kClinging, starts)) {
        tokens[i].insert(0, " ");
      }
    }
  };
}

}  // namespace

std::vector<Decoder> read_decoders(Json root) {
  std::vector<Decoder> decoders;
  for_each_component(root, "decoder", "decoders", [&](const std::string& type, Json options) {
    if (type == "ByteLevel") {
      decoders.emplace_back(from_characters);
    } else if (type == "ByteFallback") {
      decoders.emplace_back(from_fallback_bytes);
    } else if (type == "Fuse") {
      decoders.emplace_back(
          [](std::vector<std::string>& tokens) { tokens = {c10::Join("", tokens)}; });
    } else if (type == "Replace") {
      decoders.push_back(
          replace_in_each(Pattern::from_json(options["pattern"]), text_entry(options, "content")));
    } else if (type == "Strip") {
      decoders.push_back(strip(options));
    } else if (type == "Metaspace") {
      const Pattern mark = Pattern::literal(text_entry(options, "replacement"));
      if (prepend_scheme(options) != "never") decoders.push_back(replace_in_each(mark, "", 1));
      decoders.push_back(replace_in_each(mark, " "));
    } else if (type == "WordPiece") {
      decoders.push_back(join_word_pieces(options));
    } else {
      refuse("decoder", type);
    }
  });
  return decoders;
}

}  // namespace trainyard::tokens
