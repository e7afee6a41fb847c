// The architectures of llama.cpp. Each fixes in code what a family's config may choose.
#pragma once

#include "options.hpp"

namespace trainyard::decoder {

struct Architecture {
  const char* name;
  /// Whether it computes what a model with these options does.
  bool (*fits)(const Options& o);
  /// Its rotary pairs are neighbours, and not the two halves of a head.
  bool interleaves = false;
  /// It has one matrix for queries, keys and values, and one for a gate and what that multiplies.
  bool joins = false;
  /// If above 0, all layers but every so-manyth have the window. Otherwise it has no window.
  std::int64_t full_every = 0;
};

/// Throws if there is none.
const Architecture& architecture_for(const Options& options);

}  // namespace trainyard::decoder
