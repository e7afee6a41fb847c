// Files, their `extends` and the command line's overrides, merged into one tree.
#pragma once

#include <functional>

#include "config/faults.hpp"

namespace trainyard::host {

struct Sources {
  std::vector<fs::path> files;
  Names set;    // KEY=VALUE
  Names unset;  // KEY
  /// Whether the first file is a run folder's, which already holds all that weights imply.
  bool is_stored = false;
  /// For a pipeline that another needs: a table that is laid over it last. The overrides above are
  /// then the other's, so they may set variables that this one lacks.
  Value settings;
  /// The files after so many are overlays from the command line.
  std::size_t own_files = 1;

  /// The folder of a stored pipeline.
  fs::path run_folder() const { return files.front().parent_path(); }
};

/// Is shown each value before another is laid over it, and may change it. `path` is its key.
using MergeRule = std::function<void(Value& base, const Value& overlay, const Names& path)>;

/// Throws UsageError if a file cannot be read; other faults are collected. `${}` stays as it is.
Value read_document(const Sources& sources, const MergeRule& rule, Faults& faults);

/// Lays `overlay` over `base`, which stands at `path`.
void merge(Value& base, const Value& overlay, Faults& faults, const MergeRule& rule = {},
           const Names& path = {});

}  // namespace trainyard::host
