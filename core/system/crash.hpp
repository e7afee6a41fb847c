// Says which stage and plugin were running when the process crashed.
#pragma once

#include <string>

namespace trainyard::host {

/// From here on a crash, such as a segmentation fault, is reported on stderr. The calling thread is
/// taken to be the training thread.
void report_crashes();

/// While it lives, a crash on this thread is put down to `culprit`, which must outlive it.
class Blame {
 public:
  explicit Blame(const std::string& culprit);
  Blame(const Blame&) = delete;
  Blame& operator=(const Blame&) = delete;
  ~Blame();

  /// Changes the culprit of this thread's innermost Blame.
  static void shift(const std::string& culprit);

 private:
  const char* before_;
};

}  // namespace trainyard::host
