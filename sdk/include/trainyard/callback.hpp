#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainyard/stage.hpp"
#include "trainyard/value.hpp"

namespace trainyard {

/// A live tensor and its counterpart in a weight set. Under sharding, this rank's flat share.
struct WeightPair {
  std::string name;
  at::Tensor live;
  at::Tensor copy;
  bool is_parameter = true;  // Else a buffer.
};

/// A parameter that trains, as flat tensors. They hold only this rank's share if `sharded`.
struct Trainable {
  std::string name;
  at::Tensor value;
  /// Of the last update, after clipping. Undefined before this process has made one.
  at::Tensor gradient;
  bool sharded = false;
};

/// The run, as a callback sees it. Training thread.
class TRAINYARD_API Run : public Queryable {
 public:
  /// Steps so far, skipped ones included.
  virtual std::int64_t step() const = 0;
  virtual std::int64_t steps() const = 0;
  virtual std::int64_t steps_per_epoch() const = 0;

  /// A bool scalar on the device: false if the last update was skipped for not being finite.
  /// Reading it waits for a GPU, and computing with it does not.
  virtual at::Tensor applied() const = 0;
  /// Ends the run after this step, with a validation and a checkpoint. One rank's wish is enough.
  /// From Callback::after_update, it takes `run.lag` more steps to reach other ranks.
  virtual void stop(const std::string& reason) = 0;

  /// Adds an entry to the line of metrics.jsonl. In Callback::after_record.
  virtual void add_to_record(const std::string& key, Value value) = 0;
  /// The same for a file, which the first rank writes to the run's media/. The entry is
  /// {"image": PATH} if `suffix` is ".png", and else {"file": PATH}.
  virtual void add_file(const std::string& key, const std::string& suffix,
                        const std::string& contents) = 0;
  /// These ports (NODE.PORT or batch.FIELD) for the first `count` samples of a dataset, in
  /// evaluation mode. Every rank must ask, and gets the same. `weight_set` may be empty.
  virtual Fields outputs(const std::string& dataset, std::int64_t count,
                         const std::vector<std::string>& ports, const std::string& weight_set) = 0;
  virtual std::vector<Trainable> trainable() const = 0;
  /// Copies all that trains into a named set, which the host shards and saves, and which
  /// `run.eval_weights` and `export --weights` can name. In Callback::start.
  virtual std::vector<WeightPair> add_weight_set(const std::string& name) = 0;
};

/// Runs on every rank's training thread.
class TRAINYARD_API Callback : public Stage {
 public:
  static constexpr Kind kKind = Kind::callback;

  /// Before the first step, and before a checkpoint overwrites `state` and the weight sets.
  virtual void start(Run& run);
  /// After each update; see Run::applied.
  virtual void after_update(Run& run);
  /// With each line of metrics.jsonl, before that step's checkpoint. One with `time/eval` follows
  /// a validation. It has what earlier callbacks added, and those whose options name a logged
  /// metric come last.
  virtual void after_record(Run& run, const Value& record);
};

}  // namespace trainyard
