#include "strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "spelling.hpp"

namespace trainyard::jinja {
namespace {

constexpr std::size_t kNone = std::string::npos;
using Self = const String&;
using Given = const Arguments&;

bool is_space(std::int32_t point) {
  const utf8proc_property_t* known = utf8proc_get_property(point);
  return known->category == UTF8PROC_CATEGORY_ZS || known->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         known->bidi_class == UTF8PROC_BIDI_CLASS_B || known->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

template <bool kLeft, bool kRight>
Object strip(Self self, Given given) {
  const auto [begin, end] = unstripped(self, given.bind({"chars"})[0], kLeft, kRight);
  return self.part(begin, end);
}

enum class Case : std::uint8_t { lower, upper, capitalize, title };

template <Case kCase>
Object recased(Self self, Given /*given*/) {
  String out;
  bool in_word = false;
  self.each([&](std::int32_t point, std::size_t begin, std::size_t /*end*/) {
    const bool rises = kCase == Case::upper || (kCase == Case::capitalize && begin == 0) ||
                       (kCase == Case::title && !in_word);
    in_word = utf8proc_islower(point) != 0 || utf8proc_isupper(point) != 0;
    out.add(rises && point == U'ß'
                ? "SS"
                : character(rises ? utf8proc_toupper(point) : utf8proc_tolower(point)),
            self.marks[begin]);
  });
  return out;
}

// Where `separator` stands, or else each run of white space.
std::vector<std::pair<std::size_t, std::size_t>> gaps_in(Self self, const Object& separator) {
  std::vector<std::pair<std::size_t, std::size_t>> gaps;
  if (separator.is(Type::string)) {
    const std::size_t size = separator.string().bytes.size();
    if (size == 0) throw Unsupported("splitting or replacing at an empty text is not supported");
    for (std::size_t at = 0; (at = search(self, separator.string(), at)) != kNone; at += size)
      gaps.emplace_back(at, at + size);
    return gaps;
  }
  self.each([&](std::int32_t point, std::size_t begin, std::size_t end) {
    if (!is_space(point)) return;
    if (gaps.empty() || gaps.back().second != begin) gaps.emplace_back(begin, end);
    gaps.back().second = end;
  });
  return gaps;
}

Objects pieces_of(Self self, const Object& separator, const Object& most, bool from_right) {
  const auto [begin, end] = separator.is(Type::string) ? std::pair(std::size_t{0}, kNone)
                                                       : unstripped(self, Object(), true, true);
  if (begin == end) return {};
  const String text = self.part(begin, end);
  auto gaps = gaps_in(text, separator);
  if (most.is_whole() && most.whole() >= 0 && most.whole() < std::ssize(gaps)) {
    gaps.erase(from_right ? gaps.begin() : gaps.begin() + most.whole(),
               from_right ? gaps.end() - most.whole() : gaps.end());
  }
  Objects pieces;
  std::size_t done = 0;
  for (const auto& [from, to] : gaps) pieces.emplace_back(text.part(std::exchange(done, to), from));
  pieces.emplace_back(text.part(done));
  return pieces;
}

template <bool kFromRight>
Object split(Self self, Given given) {
  const Objects a = given.bind({"sep", "maxsplit"});
  return pieces_of(self, a[0], a[1], kFromRight);
}

Object replace(Self self, Given given) {
  const Objects a = given.bind({"old", "new", "count"});
  return joined(a[1].string(), pieces_of(self, a[0].string(), a[2], false));
}

Object split_lines(Self self, Given given) {
  given.bind({});
  Objects lines = pieces_of(replace(self, {{"\r\n", "\n"}}).string(), "\n", Object(), false);
  if (!lines.back().is_true()) lines.pop_back();
  return lines;
}

template <bool kAtStart>
Object has_end(Self self, Given given) {
  const Object wanted = given.bind({"text"})[0];
  return std::ranges::any_of(
      wanted.is(Type::tuple) ? wanted.items() : Objects{wanted}, [&](const Object& each) {
        const std::string& end = each.string().bytes;
        spend(end.size());
        return kAtStart ? self.bytes.starts_with(end) : self.bytes.ends_with(end);
      });
}

Object find(Self self, Given given) {
  const std::size_t at = search(self, given.bind({"sub"})[0].string());
  return at == kNone ? std::int64_t{-1} : std::ssize(Object(self.part(0, at)).elements());
}

// With {} and {name}, and without formats.
Object format(Self self, Given given) {
  String out;
  for (std::size_t at = 0, number = 0; at < self.bytes.size(); ++at) {
    const char c = self.bytes[at];
    const bool is_brace = c == '{' || c == '}';
    if (!is_brace || self.bytes[at + 1] == c) {
      at += is_brace ? 1 : 0;
      out.add(self, at, at + 1);
      continue;
    }
    const std::size_t end = self.bytes.find('}', at + 1);
    const std::string name = self.bytes.substr(at + 1, end - at - 1);
    const auto named = std::ranges::find(given.named, name, &std::pair<std::string, Object>::first);
    if (end == kNone || (name.empty() ? number >= given.plain.size() : named == given.named.end()))
      throw Unsupported("the field {", name, "} in format() is not supported");
    out.add(spell(name.empty() ? given.plain[number++] : named->second));
    at = end;
  }
  return out;
}

}  // namespace

std::string character(std::int32_t point) {
  std::array<utf8proc_uint8_t, 4> encoded{};
  return {encoded.begin(), encoded.begin() + utf8proc_encode_char(point, encoded.data())};
}

std::pair<std::size_t, std::size_t> unstripped(const String& text, const Object& characters,
                                               bool left, bool right) {
  std::size_t first = kNone, last = 0;
  text.each([&](std::int32_t point, std::size_t begin, std::size_t end) {
    if (characters.is(Type::string) ? search(characters.string(), text.part(begin, end)) != kNone
                                    : is_space(point))
      return;
    first = std::min(first, begin);
    last = end;
  });
  if (first == kNone) return {0, 0};
  return {left ? first : 0, right ? last : text.bytes.size()};
}

std::size_t search(const String& text, const String& needle, std::size_t start) {
  const std::string_view rest = std::string_view(text.bytes).substr(start);
  const auto* found = static_cast<const char*>(
      memmem(rest.data(), rest.size(), needle.bytes.data(), needle.bytes.size()));
  spend(needle.bytes.size() + (found != nullptr ? found - rest.data() : rest.size()) / 4);
  return found != nullptr ? found - text.bytes.data() : kNone;
}

String joined(const String& separator, const Objects& items) {
  String out;
  for (const Object& item : items) {
    if (&item != items.data()) out.add(separator);
    out.add(spell(item));
  }
  return out;
}

StringMethod string_method(std::string_view name) {
  static const std::map<std::string_view, StringMethod> methods{
      {"strip", strip<true, true>},
      {"lstrip", strip<true, false>},
      {"rstrip", strip<false, true>},
      {"lower", recased<Case::lower>},
      {"upper", recased<Case::upper>},
      {"capitalize", recased<Case::capitalize>},
      {"title", recased<Case::title>},
      {"split", split<false>},
      {"rsplit", split<true>},
      {"splitlines", split_lines},
      {"replace", replace},
      {"startswith", has_end<true>},
      {"endswith", has_end<false>},
      {"find", find},
      {"format", format},
      {"count",
       [](Self self, Given given) -> Object {
         return std::ssize(gaps_in(self, given.bind({"sub"})[0].string()));
       }},
      {"join",
       [](Self self, Given given) -> Object {
         return joined(self, given.bind({"items"})[0].elements());
       }},
  };
  const auto found = methods.find(name);
  return found != methods.end() ? found->second : nullptr;
}

}  // namespace trainyard::jinja
