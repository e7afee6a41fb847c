// A run folder, as the one process that may write to it sees it.
#pragma once

#include "store/checkpoints.hpp"

namespace trainyard::host {

/// Where the files lie that records name.
constexpr const char* kMediaFolder = "media";

/// The manifest.json of a run folder; none if it has none.
Value read_manifest(const fs::path& folder);

/// Copies a run, as it was at `checkpoint`, into a new folder beside it.
fs::path branch_run(const fs::path& folder, const Checkpoint& checkpoint);

class RunFolder {
 public:
  /// Creates the folder if need be, locks it, and clears up after a killed process.
  explicit RunFolder(fs::path path);

  const fs::path& path() const { return path_; }
  const Value& manifest() const { return manifest_; }

  /// Throws UsageError, with the difference, if the folder holds another experiment.
  void check_experiment(const Value& identity) const;
  void store(Value manifest, const std::string& pipeline_toml);
  /// Points the link `name`, beside the folder, at it.
  void link_as(const std::string& name) const;

  /// Drops the lines of metrics.jsonl that come after `step`, and opens it for `append`.
  /// Returns the bytes that are left.
  std::uintmax_t cut_metrics(std::int64_t step);
  void append(const Value& record) const;

 private:
  fs::path path_;
  std::unique_ptr<File> lock_;
  std::unique_ptr<File> metrics_;
  Value manifest_;
};

}  // namespace trainyard::host
