// Cuts a template into tokens, with Jinja's settings trim_blocks and lstrip_blocks.
#pragma once

#include "object.hpp"

namespace trainyard::jinja {

struct Token {
  enum class Kind : std::uint8_t { text, name, string, number, symbol, end };
  Kind kind = Kind::end;
  /// A string's is its value. The delimiters {{, }}, {% and %} are symbols.
  std::string text;
  int line = 0;
};

/// The last one is of the kind `end`.
std::vector<Token> tokens_of(std::string_view source);

}  // namespace trainyard::jinja
