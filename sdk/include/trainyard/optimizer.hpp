// The kinds that turn gradients into updates. Only the training thread calls them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainyard/stage.hpp"
#include "trainyard/value.hpp"

namespace trainyard {

/// One parameter's part in an update. Value, gradient and slots have equal shapes and strides.
struct ParameterUpdate {
  at::Tensor value;
  at::Tensor gradient;
  /// In the order of Optimizer::slots; zero at first.
  Tensors slots;
  /// How often this parameter has been updated, this time included: a float32 scalar on its device.
  at::Tensor step;
};

/// Keeps no state of its own: the host allocates, shards and saves the slots. Each parameter
/// group has its own instance.
class TRAINYARD_API Optimizer : public Stage {
 public:
  static constexpr Kind kKind = Kind::optimizer;

  /// The names of the tensors to keep beside each parameter.
  virtual std::vector<std::string> slots() const = 0;
  /// True if each element's update depends on that element alone. Such an optimizer is given flat
  /// tensors, and can be sharded.
  virtual bool elementwise() const = 0;
  /// Updates values and slots in place. Parameters without a gradient are left out.
  virtual void step(const std::vector<ParameterUpdate>& parameters, double lr) = 0;
  /// What the host calls: `step`, unless `skip`, a float32 scalar on the device, is 1. By default
  /// this reads `skip`, which waits for a GPU; override it to leave the decision there.
  virtual void step_unless(const at::Tensor& skip, const std::vector<ParameterUpdate>& parameters,
                           double lr);
};

/// An optimizer that is not elementwise offers this through `query` if each parameter's update
/// depends on that parameter alone. It can then be sharded: each rank steps some whole tensors.
class TRAINYARD_API PerParameter {
 public:
  static constexpr const char* kInterface = "per-parameter/1";
  virtual ~PerParameter();

  /// How many of Optimizer::slots, from the first on, a parameter of this shape needs.
  virtual std::size_t slots_for(at::IntArrayRef shape) const = 0;
};

/// A schedule offers this through `query` if it follows a metric. Checkpoints then save its
/// Stage::state.
class TRAINYARD_API FollowsMetrics {
 public:
  static constexpr const char* kInterface = "follows-metrics/1";
  virtual ~FollowsMetrics();

  /// With each line of metrics.jsonl, which is the same on every rank.
  virtual void after_record(const Value& record) = 0;
};

class TRAINYARD_API Schedule : public Stage {
 public:
  static constexpr Kind kKind = Kind::schedule;

  struct Point {
    /// The optimizer's or the group's own rate.
    double lr = 0;
    /// Steps so far, skipped ones included, rounded down to a multiple of the schedule's `every`.
    /// It may pass `length` when a run is made longer.
    std::int64_t step = 0;
    /// In steps.
    std::int64_t length = 0;
    std::int64_t steps_per_epoch = 0;
  };

  virtual double rate(const Point& at) const = 0;
};

}  // namespace trainyard
