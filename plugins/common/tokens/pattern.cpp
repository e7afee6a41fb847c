#include "pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace trainyard::tokens {
namespace {

std::string message_for(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

Pattern::Pattern(std::string expression) {
  // PCRE2's \s also takes U+180E, which Unicode no longer counts as space.
  for (std::size_t at = 0; (at = expression.find('\\', at)) != std::string::npos; at += 2) {
    const char next = expression[at + 1];
    if (next == 's' || next == 'S')
      expression.replace(at, 2, next == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
  }
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr)
    throw Error("its regular expression ", expression, " is not understood: ", message_for(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  code_.reset(code, pcre2_code_free);
}

Pattern Pattern::literal(const std::string& text) {
  std::string escaped;
  for (const char c : text)
    escaped +=
        std::ispunct(static_cast<unsigned char>(c)) != 0 ? std::string{'\\', c} : std::string{c};
  return Pattern(escaped);
}

Pattern Pattern::from_json(Json pattern) {
  const std::string expression = text_entry(pattern, "Regex");
  return expression.empty() ? literal(text_entry(pattern, "String")) : Pattern(expression);
}

void Pattern::cut(std::string_view text,
                  const std::function<void(std::size_t, std::size_t, bool)>& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::size_t at = 0;
  while (at < text.size()) {
    const int found = pcre2_match(static_cast<pcre2_code*>(code_.get()),
                                  reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) return visit(at, text.size(), false);
    if (found < 0) throw Error("the tokenizer's regular expression failed: ", message_for(found));
    const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
    if (span[0] > at) visit(at, span[0], false);
    visit(span[0], span[1], true);
    at = span[1];
  }
}

}  // namespace trainyard::tokens
