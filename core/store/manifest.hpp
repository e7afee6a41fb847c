// The manifest.json of a run folder. docs/checkpoints.md gives its keys.
#pragma once

#include "config/faults.hpp"

namespace trainyard::host {

constexpr const char* kManifest = "manifest.json";
constexpr std::int64_t kRunFormat = 1;
constexpr std::size_t kMaxManifestBytes = 256 << 20;

/// None if the folder has none.
Value read_manifest(const fs::path& folder);
/// The hash of the run's experiment, which its checkpoints carry.
std::string run_id(const Value& manifest);
/// Throws if `manifest`, read from `file`, has a format version above `known`.
void check_format(const Value& manifest, const fs::path& file, std::int64_t known);

}  // namespace trainyard::host
