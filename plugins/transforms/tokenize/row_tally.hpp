#pragma once

#include <mutex>
#include <set>
#include <trainyard/trainyard.hpp>

namespace trainyard {

/// Warns of the first row to which something happens, and of how many there were when it ends.
class RowTally {
 public:
  /// `one` and `many` end the two warnings.
  RowTally(const char* one, const char* many, const Context& context)
      : one_(one), many_(many), context_(context) {}
  RowTally(const RowTally&) = delete;
  RowTally& operator=(const RowTally&) = delete;

  ~RowTally() {
    if (rows_.empty()) return;
    context_.log(Severity::warning,
                 c10::str(rows_.size(), " of the rows that this process read ", many_));
  }

  /// `in` may have the row's `place`. Any thread.
  void note(at::IntArrayRef ids, std::int64_t length, const Fields& in) const {
    const Field* place = in.find("place");
    const std::scoped_lock lock(mutex_);
    if (rows_.empty())
      context_.log(Severity::warning, c10::str(place != nullptr ? place->text() : "a row", " (",
                                               length, " tokens) ", one_));
    rows_.insert(Digest()
                     .add(place != nullptr ? place->text() : "")
                     .add(ids.data(), ids.size() * sizeof(std::int64_t))
                     .hex());
  }

 private:
  const char* one_;
  const char* many_;
  const Context& context_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> rows_;  // So that a second epoch counts none again.
};

}  // namespace trainyard
