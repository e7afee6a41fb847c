#include "characters.hpp"
#include "steps.hpp"

namespace trainyard::tokens {
namespace {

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

// Replaces each character by the text that `change` gives, unless that is nothing.
Step for_each(std::optional<std::string> (*change)(std::int32_t point)) {
  return [change](TextView text, const Emit& emit) {
    Text result;
    for_each_character(text.bytes, [&](std::int32_t point, std::size_t begin, std::size_t end) {
      const std::optional<std::string> other = change(point);
      other ? result.add(*other, text.marks[begin]) : result.add(text.part(begin, end));
    });
    emit(result.view(text.first));
  };
}

std::optional<std::string> lower_case(std::int32_t point) {
  return point == 0x130 ? "i\u0307" : spelling_of(utf8proc_tolower(point));
}

std::optional<std::string> cleaned(std::int32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return " ";
  if (point == 0xfffd || category_of(point) == Category::control) return "";
  return is_white_space(point) ? std::optional(" ") : std::nullopt;
}

std::optional<std::string> spaced_ideograph(std::int32_t point) {
  return is_ideograph(point) ? std::optional(" " + spelling_of(point) + " ") : std::nullopt;
}

std::optional<std::string> without_accent(std::int32_t point) {
  return category_of(point) == Category::nonspacing_mark ? std::optional("") : std::nullopt;
}

void add_bert(Json options, std::vector<Step>& steps) {
  const bool lowers = entry(options, "lowercase", true);
  if (entry(options, "clean_text", true)) steps.push_back(for_each(cleaned));
  if (entry(options, "handle_chinese_chars", true)) steps.push_back(for_each(spaced_ideograph));
  if (entry(options, "strip_accents", lowers))
    steps.insert(steps.end(), {unicode_form("NFD"), for_each(without_accent)});
  if (lowers) steps.push_back(for_each(lower_case));
}

}  // namespace

std::vector<Step> read_normalizers(Json root) {
  std::vector<Step> steps;
  for_each_component(root, "normalizer", "normalizers", [&](const std::string& type, Json options) {
    if (type == "Prepend") {
      steps.push_back(prepend(text_entry(options, "prepend"), false, false));
    } else if (type == "Replace") {
      steps.push_back(
          replace(Pattern::from_json(options["pattern"]), text_entry(options, "content")));
    } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps.push_back(unicode_form(type));
    } else if (type == "BertNormalizer") {
      add_bert(options, steps);
    } else if (type == "Lowercase") {
      steps.push_back(for_each(lower_case));
    } else if (type == "StripAccents") {
      steps.push_back(replace(Pattern("\\p{M}"), ""));
    } else if (type == "Strip") {
      if (entry(options, "strip_left", true)) steps.push_back(replace(Pattern("\\A\\s+"), ""));
      if (entry(options, "strip_right", true))
        steps.push_back(replace(Pattern("(?<!\\s)\\s++\\z"), ""));
    } else if (type == "Precompiled") {
      steps.push_back(precompiled(entry<std::string_view>(options, "precompiled_charsmap", "")));
    } else {
      refuse("normalizer", type);
    }
  });
  return steps;
}

}  // namespace trainyard::tokens
