// The post-processor of tokenizer.json: the special tokens that stand around one text, or two.
#pragma once

#include <vector>

#include "text.hpp"

namespace trainyard::tokens {

struct Frame {
  struct Part {
    std::int64_t id = 0;
    std::int64_t segment = 0;
    /// For the place of a text, its number. `id` then means nothing.
    int text = -1;
  };
  std::vector<Part> single{{.text = 0}};
  std::vector<Part> pair{{.text = 0}, {.segment = 1, .text = 1}};

  /// From the whole file.
  static Frame read(Json root);
};

}  // namespace trainyard::tokens
