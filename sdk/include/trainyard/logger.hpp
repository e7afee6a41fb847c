#pragma once

#include "trainyard/stage.hpp"
#include "trainyard/value.hpp"

namespace trainyard {

/// Shows a run. Each logger has a thread of its own on the first rank, which makes every call.
/// One that throws is dropped with a warning, and training goes on.
class TRAINYARD_API Logger : public Stage {
 public:
  static constexpr Kind kKind = Kind::logger;

  /// `run` has name, folder, step (above 0 on a resume), steps, steps_per_epoch and pipeline.
  virtual void start(const Value& run);
  /// A line of metrics.jsonl.
  virtual void log(const Value& record) = 0;
  /// About ten times a second. `status` has step, epoch, lr, samples_per_second, seconds_left and,
  /// if there is one, loss.
  virtual void progress(const Value& status);
  /// The last call, whether the run ended, was stopped or failed.
  virtual void finish();
};

}  // namespace trainyard
