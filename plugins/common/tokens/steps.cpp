#include "steps.hpp"

#include <utf8proc.h>

#include <trainyard/value.hpp>

#include "pattern.hpp"

namespace trainyard::tokens {
namespace {

constexpr const char* kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Text replaced(TextView text, const Pattern& pattern, const std::string& content) {
  Text result;
  pattern.cut(text.bytes, [&](std::size_t begin, std::size_t end, bool matches) {
    matches ? result.add(content, text.marks[begin]) : result.add(text.part(begin, end));
  });
  return result;
}

Step replace(const Pattern& pattern, const std::string& content) {
  return [=](TextView text, const Emit& emit) {
    emit(replaced(text, pattern, content).view(text.first));
  };
}

Step prepend(const std::string& prefix, bool unless_there, bool only_first) {
  return [=](TextView text, const Emit& emit) {
    const bool leaves = text.bytes.empty() || (unless_there && text.bytes.starts_with(prefix)) ||
                        (only_first && !text.first);
    leaves ? emit(text) : emit(Text().add(prefix, text.marks[0]).add(text).view(text.first));
  };
}

Step unicode_form(const std::string& form) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (form[2] == 'K' ? UTF8PROC_COMPAT : 0));
  return [=](TextView text, const Emit& emit) {
    Text result;
    for (std::size_t begin = 0, end = 0; begin < text.bytes.size(); begin = end) {
      end = std::min(text.marks.size(), text.marks.find_first_not_of(text.marks[begin], begin));
      utf8proc_uint8_t* mapped = nullptr;
      const auto size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(&text.bytes[begin]),
                                     static_cast<utf8proc_ssize_t>(end - begin), &mapped, options);
      const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
      if (size < 0) throw Error("the text cannot be normalised: ", utf8proc_errmsg(size));
      result.add({reinterpret_cast<const char*>(mapped), static_cast<std::size_t>(size)},
                 text.marks[begin]);
    }
    emit(result.view(text.first));
  };
}

Step split(const Pattern& pattern, const std::string& behavior, bool invert = false) {
  // Whether a stretch joins the one before it, from whether each is a delimiter.
  static const std::map<std::string, bool (*)(bool, bool)> rules{
      {"Isolated", [](bool, bool) { return false; }},
      {"Removed", [](bool, bool) { return false; }},
      {"Contiguous", [](bool before, bool now) { return before == now; }},
      {"MergedWithPrevious", [](bool before, bool now) { return !before && now; }},
      {"MergedWithNext", [](bool before, bool now) { return before && !now; }}};
  if (!rules.contains(behavior)) refuse("Split behavior", behavior);
  return [=, joins = rules.at(behavior), removes = behavior == "Removed"](TextView text,
                                                                          const Emit& emit) {
    std::size_t start = 0;
    bool before = false;
    const auto flush = [&](std::size_t end) {
      if (end > start && !(removes && before)) emit(text.part(start, end));
      start = end;
    };
    pattern.cut(text.bytes, [&](std::size_t begin, std::size_t /*end*/, bool matches) {
      if (!joins(before, matches != invert)) flush(begin);
      before = matches != invert;
    });
    flush(text.bytes.size());
  };
}

void to_characters(TextView text, const Emit& emit) {
  Text result;
  for (std::size_t i = 0; i < text.bytes.size(); ++i)
    result.add(byte_characters()[static_cast<std::uint8_t>(text.bytes[i])], text.marks[i]);
  emit(result.view(text.first));
}

std::string prepend_scheme(Json metaspace) {
  return text_entry(metaspace, "prepend_scheme",
                    entry(metaspace, "add_prefix_space", true) ? "always" : "never");
}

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

}  // namespace

// Printable Latin-1 stands for itself, and the other bytes take U+0100 onwards.
const std::array<std::string, 256>& byte_characters() {
  static const std::array<std::string, 256> characters = [] {
    std::array<std::string, 256> all;
    for (int byte = 0, next = 256; byte < 256; ++byte) {
      const int point = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : next++;
      std::array<utf8proc_uint8_t, 4> encoded{};
      all[byte].assign(encoded.begin(),
                       encoded.begin() + utf8proc_encode_char(point, encoded.data()));
    }
    return all;
  }();
  return characters;
}

std::vector<Step> read_normalizers(Json root) {
  std::vector<Step> steps;
  for_each_component(root, "normalizer", "normalizers", [&](const std::string& type, Json options) {
    if (type == "Prepend")
      return steps.push_back(prepend(text_entry(options, "prepend"), false, false));
    if (type == "Replace")
      return steps.push_back(
          replace(Pattern::from_json(options["pattern"]), text_entry(options, "content")));
    if (type != "NFC" && type != "NFD" && type != "NFKC" && type != "NFKD")
      refuse("normalizer", type);
    steps.push_back(unicode_form(type));
  });
  return steps;
}

std::vector<Step> read_pre_tokenizers(Json root) {
  std::vector<Step> steps;
  for_each_component(
      root, "pre_tokenizer", "pretokenizers", [&](const std::string& type, Json options) {
        if (type == "ByteLevel") {
          if (entry(options, "add_prefix_space", true)) steps.push_back(prepend(" ", true, false));
          if (entry(options, "use_regex", true))
            steps.push_back(split(Pattern(kGpt2Words), "Isolated"));
          steps.emplace_back(to_characters);
        } else if (type == "Metaspace") {
          const std::string mark = text_entry(options, "replacement");
          const std::string scheme = prepend_scheme(options);
          steps.push_back(replace(Pattern::literal(" "), mark));
          if (scheme != "never") steps.push_back(prepend(mark, true, scheme == "first"));
          if (entry(options, "split", true))
            steps.push_back(split(Pattern::literal(mark), "MergedWithNext"));
        } else if (type == "Digits") {
          steps.push_back(split(Pattern("\\p{N}"), entry(options, "individual_digits", false)
                                                       ? "Isolated"
                                                       : "Contiguous"));
        } else if (type == "Split") {
          steps.push_back(split(Pattern::from_json(options["pattern"]),
                                text_entry(options, "behavior"), entry(options, "invert", false)));
        } else {
          refuse("pre_tokenizer", type);
        }
      });
  return steps;
}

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
    } else {
      refuse("decoder", type);
    }
  });
  return decoders;
}

}  // namespace trainyard::tokens
