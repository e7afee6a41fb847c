// Softmax attention of one head of one sequence, short enough to stay in the cache.
#pragma once

#include <cstdint>

namespace trainyard::layers::kernels {

/// A token's channels lie together, and tokens `stride` floats apart.
struct Tokens {
  float* data = nullptr;
  std::int64_t stride = 0;

  float* operator[](std::int64_t token) const { return data + token * stride; }
};

struct Head {
  Tokens queries, keys, values;
  std::int64_t query_count, key_count, key_width, value_width;
  bool causal;
  const bool* mask;  // Optional: a row of `key_count` for each query, `mask_stride` apart.
  std::int64_t mask_stride;
};

void attend(const Head& head, Tokens out);
/// With `adds`, the keys' and values' gradients are added to, as heads that share them need.
void attend_backward(const Head& head, Tokens dout, Tokens dqueries, Tokens dkeys, Tokens dvalues,
                     bool adds);

}  // namespace trainyard::layers::kernels
