// The part of Python's expression syntax that formulas use.
#pragma once

#include <string>
#include <trainyard/error.hpp>
#include <vector>

namespace trainyard::formulas {

inline constexpr std::size_t kMostCharacters = 4096;
inline constexpr int kMostNesting = 32;

/// A mistake at a byte of a formula.
class Fault : public Error {
 public:
  template <class... Parts>
  Fault(std::size_t at, const Parts&... parts) : Error(c10::str(parts...)), at_(at) {}

  /// The message, and below it the formula with a mark at the place.
  std::string shown_in(const std::string& formula) const;

 private:
  std::size_t at_;
};

struct Syntax {
  enum class Form : std::uint8_t {
    number,
    text,
    name,
    list,
    unary,
    binary,
    choice,     // parts[0] if parts[1] else parts[2]
    attribute,  // parts[0].word
    call,       // parts[0](parts[1], ...)
    index,      // parts[0][parts[1], ...]
    slice,      // Its three parts are the name None where they were left out.
  };

  Form form;
  std::size_t at = 0;
  /// The digits, the text, the name or the operator.
  std::string word;
  std::vector<Syntax> parts;
  /// For an argument that is given by name.
  std::string keyword;
  std::size_t keyword_at = 0;
};

/// Throws Fault.
Syntax parse(const std::string& formula);

}  // namespace trainyard::formulas
