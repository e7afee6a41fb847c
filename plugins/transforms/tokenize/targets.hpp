// From a row's tokens to the fields that a language model trains on.
#pragma once

#include "../../common/tokens/tokenizer.hpp"
#include "row_tally.hpp"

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
      : limit_(options.max_length.value_or(INT64_MAX)),
        idle_("has no target, and teaches nothing", "had no target", context),
        cut_("is cut at max_length", "were cut at max_length", context) {}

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
    if (std::ssize(ids) < whole_length) cut_.note(ids, whole_length, in);
    if (count == 0) idle_.note(ids, whole_length, in);
    return {{"ids", at::tensor(ids, at::kLong)},
            {"labels", at::tensor(labels, at::kLong)},
            {"targets", at::scalar_tensor(count, at::kLong)}};
  }

 private:
  std::int64_t limit_;
  RowTally idle_;
  RowTally cut_;
};

}  // namespace trainyard
