#include "spelling.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iomanip>

namespace trainyard::jinja {
namespace {

std::string spell_number(double value) {
  std::array<char, 32> digits{};
  const double size = std::abs(value);
  const bool is_plain = value == 0 || (size >= 1e-4 && size < 1e16);
  const std::string text(
      digits.data(),
      std::to_chars(digits.data(), digits.data() + digits.size(), value,
                    is_plain ? std::chars_format::fixed : std::chars_format::scientific)
          .ptr);
  return is_plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string in_hex(const char* prefix, std::int32_t number, int digits) {
  std::ostringstream out;
  out << prefix << std::hex << std::setfill('0') << std::setw(digits) << number;
  return out.str();
}

// `escape` gives a character's replacement, or nothing to keep it.
void add_escaped(String& out, const String& text,
                 const std::function<std::string(std::int32_t)>& escape) {
  std::size_t done = 0;
  text.each([&](std::int32_t point, std::size_t begin, std::size_t end) {
    const std::string other = escape(point);
    if (other.empty()) return;
    out.add(text, done, begin).add(other, text.marks[begin]);
    done = end;
  });
  out.add(text, done);
}

std::string backslashed(std::int32_t point, std::string_view these, std::string_view letters) {
  const std::size_t at = point < 128 ? these.find(static_cast<char>(point)) : std::string::npos;
  return at == std::string::npos ? "" : std::string{'\\', letters[at]};
}

void add_quoted(String& out, const String& text) {
  const auto has = [&](char c) { return text.bytes.find(c) != std::string::npos; };
  const char* quote = has('\'') && !has('"') ? "\"" : "'";
  out.add(quote);
  add_escaped(out, text, [&](std::int32_t point) -> std::string {
    if (point == *quote) return {'\\', *quote};
    if (std::string known = backslashed(point, "\\\n\r\t", "\\nrt"); !known.empty()) return known;
    const char category = *utf8proc_category_string(point);
    if (point == ' ' || (category != 'C' && category != 'Z')) return "";
    return point < 0x100     ? in_hex("\\x", point, 2)
           : point < 0x10000 ? in_hex("\\u", point, 4)
                             : in_hex("\\U", point, 8);
  });
  out.add(quote);
}

void add_repr(String& out, const Object& value) {
  const char* comma = "";
  if (value.is(Type::string)) return add_quoted(out, value.string());
  if (value.is(Type::dict)) {
    out.add("{");
    for (const auto& [key, item] : value.entries()) {
      add_repr(out.add(std::exchange(comma, ", ")), key);
      add_repr(out.add(": "), item);
    }
    out.add("}");
  } else if (value.is_sequence()) {
    out.add(value.is(Type::list) ? "[" : "(");
    for (const Object& item : value.items()) add_repr(out.add(std::exchange(comma, ", ")), item);
    out.add(value.is(Type::list) ? "]" : value.items().size() == 1 ? ",)" : ")");
  } else {
    out.add(value.is(Type::undefined) ? "Undefined" : spell(value));
  }
}

void add_json_string(String& out, const String& text, bool ascii) {
  out.add("\"");
  add_escaped(out, text, [&](std::int32_t point) -> std::string {
    if (std::string known = backslashed(point, "\"\\\n\r\t\b\f", "\"\\nrtbf"); !known.empty())
      return known;
    if (point >= ' ' && (!ascii || point < 127)) return "";
    return point < 0x10000 ? in_hex("\\u", point, 4)
                           : in_hex("\\u", 0xd7c0 + (point >> 10), 4) +
                                 in_hex("\\u", 0xdc00 + (point & 0x3ff), 4);
  });
  out.add("\"");
}

void add_json(String& out, const Object& value, const JsonStyle& style, const String& margin) {
  if (value.is(Type::string)) return add_json_string(out, value.string(), style.ascii);
  if (value.is(Type::none) || value.is_number()) {
    out.add(value.is(Type::none)       ? "null"
            : !value.is(Type::boolean) ? spell(value)
            : value.is_true()          ? "true"
                                       : "false");
    return;
  }
  const bool is_dict = value.is(Type::dict);
  if (!is_dict && !value.is_sequence()) value.mistaken_for("something that JSON can hold");
  Objects items = value.elements();
  if (is_dict && style.sorts) std::stable_sort(items.begin(), items.end());
  const String inner = margin.part(0).add(style.indent.value_or(""), kOwn);
  out.add(is_dict ? "{" : "[");
  for (std::string_view comma; const Object& item : items) {
    out.add(std::exchange(comma, style.comma), kOwn).add(inner);
    if (is_dict) {
      add_json_string(out, item.is(Type::string) ? item.string() : spell_json(item), style.ascii);
      out.add(style.colon, kOwn);
    }
    const Object* shown = is_dict ? value.find(item) : &item;
    add_json(out, shown != nullptr ? *shown : Object(), style, inner);
  }
  if (!items.empty()) out.add(margin);
  out.add(is_dict ? "}" : "]");
}

}  // namespace

String spell(const Object& value) {
  if (value.is(Type::string)) return value.string().part(0);
  if (value.is(Type::undefined)) return {};
  if (value.is(Type::none)) return "None";
  if (value.is(Type::boolean)) return value.is_true() ? "True" : "False";
  if (value.is_number())
    return {value.is_whole() ? std::to_string(value.whole()) : spell_number(value.number())};
  if (!value.is_sequence() && !value.is(Type::dict)) value.mistaken_for("something to print");
  String out;
  add_repr(out, value);
  return out;
}

String spell_json(const Object& value, const JsonStyle& style) {
  String out;
  add_json(out, value, style, style.indent ? "\n" : "");
  return out;
}

String escaped(const String& text) {
  constexpr std::array<std::pair<char, const char*>, 5> kEntities{
      {{'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'\'', "&#39;"}, {'"', "&#34;"}}};
  String out;
  add_escaped(out, text, [&](std::int32_t point) -> std::string {
    for (const auto& [character, entity] : kEntities) {
      if (point == character && !text.is_markup) return entity;
    }
    return "";
  });
  out.is_markup = true;
  return out;
}

}  // namespace trainyard::jinja
