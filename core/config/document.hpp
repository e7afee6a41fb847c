// Files, their `extends` and the command line's overrides, merged into one tree.
#pragma once

#include "config/faults.hpp"

namespace trainyard::host {

struct Sources {
  std::vector<fs::path> files;
  Names set;    // KEY=VALUE
  Names unset;  // KEY
  /// Whether the first file is a run folder's, which already holds all that weights imply.
  bool is_stored = false;
};

/// Throws UsageError if a file cannot be read; other faults are collected. `${}` stays as it is.
Value read_document(const Sources& sources, Faults& faults);

/// Lays `overlay` over `base`, which stands at `path`.
void merge(Value& base, const Value& overlay, Faults& faults, const Names& path = {});

}  // namespace trainyard::host
