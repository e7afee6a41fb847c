// The classes of characters that BERT's tokenizers use.
#pragma once

#include <cstdint>

namespace trainyard::tokens {

enum class Category : std::uint8_t { other, control, nonspacing_mark, punctuation };

/// As the `tokenizers` library has it, which is by an older Unicode.
Category category_of(std::int32_t point);
bool is_white_space(std::int32_t point);
bool is_ideograph(std::int32_t point);

}  // namespace trainyard::tokens
