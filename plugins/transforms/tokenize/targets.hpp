// From a row's tokens to the fields that a language model trains on.
#pragma once

#include <mutex>

#include "../../common/tokens/tokenizer.hpp"

namespace trainyard {

struct TargetOptions : tokens::TokenizerOptions {
  std::optional<std::int64_t> max_length;

  template <class Options>
  static void describe(Spec<Options>& spec) {
    tokens::TokenizerOptions::describe(spec);
    spec.option("max_length", &Options::max_length,
                "A longer row loses its end, and is counted in a warning.")
        .at_least(2);
    spec.optional_input("place", "Text that names the row in a warning.");
    spec.output("ids", "int64 [T]");
    spec.output("labels", "int64 [T]: the ids that are to be predicted, and -100 for the others.");
    spec.output("targets", "int64: how many labels count, for a loss's `count`.");
  }
};

/// Warns of the first row that is cut or has no target, and of how many there were when it ends.
class Targets {
 public:
  Targets(const TargetOptions& options, const Context& context)
      : limit_(options.max_length.value_or(INT64_MAX)), context_(context) {}
  Targets(const Targets&) = delete;
  Targets& operator=(const Targets&) = delete;

  ~Targets() {
    for (const Tally* tally : {&cut_, &idle_}) {
      if (!tally->rows.empty())
        context_.log(
            Severity::warning,
            c10::str(tally->rows.size(), " of the rows that this process read ", tally->many));
    }
  }

  Fields fields_of(const tokens::Encoding& row, const Fields& in) const {
    const std::int64_t length = std::min(limit_, std::ssize(row.ids));
    std::vector<std::int64_t> labels(length, -100);
    for (std::int64_t i = 1; i < length; ++i) {  // Nothing predicts the first.
      if (row.targets[i]) labels[i] = row.ids[i];
    }
    return fields_of(at::IntArrayRef(row.ids).slice(0, length), labels, std::ssize(row.ids), in);
  }

  /// From a row that is already cut.
  Fields fields_of(at::IntArrayRef ids, at::IntArrayRef labels, std::int64_t whole_length,
                   const Fields& in) const {
    const std::int64_t count = std::ssize(labels) - std::ranges::count(labels, -100);
    if (std::ssize(ids) < whole_length) note(cut_, ids, whole_length, in);
    if (count == 0) note(idle_, ids, whole_length, in);
    return {{"ids", at::tensor(ids, at::kLong)},
            {"labels", at::tensor(labels, at::kLong)},
            {"targets", at::scalar_tensor(count, at::kLong)}};
  }

 private:
  struct Tally {
    const char* one;
    const char* many;
    std::set<std::string> rows;  // So that a second epoch counts none again.
  };

  void note(Tally& tally, at::IntArrayRef ids, std::int64_t length, const Fields& in) const {
    const Field* place = in.find("place");
    const std::scoped_lock lock(mutex_);
    if (tally.rows.empty())
      context_.log(Severity::warning, c10::str(place != nullptr ? place->text() : "a row", " (",
                                               length, " tokens) ", tally.one));
    tally.rows.insert(Digest()
                          .add(place != nullptr ? place->text() : "")
                          .add(ids.data(), ids.size() * sizeof(std::int64_t))
                          .hex());
  }

  std::int64_t limit_;
  const Context& context_;
  mutable std::mutex mutex_;
  mutable Tally cut_{"is cut at max_length", "were cut at max_length"};
  mutable Tally idle_{"has no target, and teaches nothing", "had no target"};
};

}  // namespace trainyard
