// A run whose run.dir is in a store works in a folder on this machine, which mirrors it. Only this
// process uses that folder. Media, the report and the tensors of checkpoints stay in the store,
// where they are read under their `true_name`.
#pragma once

#include <map>
#include <mutex>

#include "system/files.hpp"
#include "trainyard/error.hpp"

namespace trainyard::host {

/// The folder of an address's mirror, which the first call fills. A path is returned as it is.
fs::path local_folder(const fs::path& path);

struct TakenOver : Error {
  using Error::Error;
};

class Mirror {
 public:
  Mirror(std::string address, fs::path folder);
  /// Null if the folder mirrors nothing.
  static Mirror* at(const fs::path& folder);

  /// Brings the folder up to date with the store.
  void pull();
  /// Also brings what is below one of its subfolders.
  void fetch(const fs::path& subfolder);

  /// Prepares for `push`. Throws if the address holds files of something that is no run.
  void take_over();
  /// Brings the store up to date with the folder, in an order that always leaves its checkpoints
  /// whole. The first call claims the run. Throws TakenOver if another job has claimed it since.
  /// Any thread.
  void push();

 private:
  void bring(const std::string& name);
  void hold_lock();
  void upload_changes();
  void remove_unused_tensors();

  std::string address_;
  fs::path folder_;
  std::mutex mutex_;
  bool is_taken_over_ = false;
  std::string claim_;
  /// The stamps that files had when they came from the store or went there, by their names in it.
  std::map<std::string, std::string> synced_;
};

}  // namespace trainyard::host
