// Text that remembers, through every change, where each of its bytes came from.
#pragma once

#include <simdjson.h>
#include <utf8proc.h>

#include <functional>
#include <memory>
#include <string>
#include <trainyard/error.hpp>

namespace trainyard::tokens {

using Json = simdjson::dom::element;

/// The bits of a byte's mark.
constexpr char kTrusted = 1;  // It may be part of a special token.
constexpr char kTarget = 2;   // Its token is to be learnt.

struct TextView {
  std::string_view bytes;
  std::string_view marks;
  /// Whether it is at the very start of the input.
  bool first = false;

  TextView part(std::size_t begin, std::size_t end) const {
    return {bytes.substr(begin, end - begin), marks.substr(begin, end - begin),
            first && begin == 0};
  }
};

struct Text {
  std::string bytes;
  std::string marks;

  Text& add(std::string_view more, char mark) {
    bytes += more;
    marks.append(more.size(), mark);
    return *this;
  }
  Text& add(TextView more) {
    bytes += more.bytes;
    marks += more.marks;
    return *this;
  }
  TextView view(bool first = true) const { return {bytes, marks, first}; }
};

/// The bytes of the UTF-8 character that starts with this one.
inline std::size_t character_size(char lead) {
  return std::max(1, std::countl_one(static_cast<std::uint8_t>(lead)));
}

inline bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

/// Calls `visit(its code point, begin, end)` for each character of valid UTF-8.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (std::size_t at = 0; at < text.size(); at += character_size(text[at])) {
    utf8proc_int32_t point = 0;
    utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(&text[at]),
                     std::ssize(text.substr(at)), &point);
    visit(point, at, at + character_size(text[at]));
  }
}

inline std::string spelling_of(std::int32_t point) {
  std::array<utf8proc_uint8_t, 4> encoded{};
  return {encoded.begin(), encoded.begin() + utf8proc_encode_char(point, encoded.data())};
}

/// An entry of a JSON object, or `fallback` if it is absent or null.
template <class T>
T entry(Json object, const char* key, T fallback) {
  Json value;
  return object[key].get(value) == simdjson::SUCCESS && !value.is_null() ? T(value.get<T>().value())
                                                                         : fallback;
}

inline std::string text_entry(Json object, const char* key, std::string_view fallback = "") {
  return std::string(entry(object, key, fallback));
}

/// Calls `visit(type, component)` for a component of tokenizer.json, or for each in a Sequence.
inline void for_each_component(Json parent, const char* key, const char* list,
                               const std::function<void(const std::string&, Json)>& visit) {
  const std::function<void(Json)> walk = [&](Json component) {
    const std::string type = text_entry(component, "type");
    if (type != "Sequence") return visit(type, component);
    for (const Json inner : component[list].get_array()) walk(inner);
  };
  if (Json component; parent[key].get(component) == simdjson::SUCCESS && !component.is_null())
    walk(component);
}

[[noreturn]] inline void refuse(const char* kind, const std::string& name) {
  throw Error("its ", kind, " ", name,
              " is not supported; docs/language.md lists what is, and a Python transform can run "
              "any tokenizer");
}

}  // namespace trainyard::tokens
