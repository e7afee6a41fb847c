// Values as text, exactly as Python writes them.
#pragma once

#include "object.hpp"

namespace trainyard::jinja {

/// Python's str().
String spell(const Object& value);

/// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ascii = false;
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
  bool sorts = false;
};
String spell_json(const Object& value, const JsonStyle& style = {});

/// As HTML, unless it is markup already.
String escaped(const String& text);

}  // namespace trainyard::jinja
