// Deals the parameters to optimizers and their groups, and owns the optimizers' state.
#pragma once

#include "config/pipeline.hpp"
#include "train/gradients.hpp"
#include "trainyard/optimizer.hpp"

namespace trainyard::host {

/// Writes each schedule's length into the pipeline, so that a longer run keeps it.
void pin_schedules(Pipeline& pipeline, std::int64_t steps, std::int64_t steps_per_epoch);

class Optimizers {
 public:
  /// The schedules must be pinned.
  Optimizers(const Pipeline& pipeline, Stages& stages, const Weights& weights,
             std::int64_t steps_per_epoch);

  /// Makes update `step`, counted from 0, to the parameters that are `used`, if the bool scalar
  /// `apply` on the device is true.
  void step(std::int64_t step, const Gradients& gradients, const std::vector<bool>& used,
            const at::Tensor& apply);
  /// Adds `lr`, and `lr/NAME` if there are several optimizers, as update `step` has them.
  void add_rates(Value& record, std::int64_t step) const;
  /// For a run of `steps`, in the folder `run`, that outlasts a schedule which ends at rate 0.
  void warn_of_idle_end(std::int64_t steps, const std::string& run) const;
  /// NODE.PARAMETER.SLOT, and NODE.PARAMETER.step.
  const Pieces& state() const { return state_; }

 private:
  struct Member {
    std::size_t number;  // Among the trainable parameters.
    const Parameter* parameter;
    Tensors slots;
    at::Tensor step;  // Its element of `float_steps`.
  };
  struct ParameterGroup {
    Staged<Optimizer> optimizer;
    double lr = 0;
    bool elementwise = true;
    std::vector<Member> members;
    at::Tensor steps;        // [members], int64: how often each has been updated.
    at::Tensor float_steps;  // The same, as optimizers take it.
  };
  struct Plan {
    std::string name;
    OptimizerKeys keys;
    double scale = 1;
    Staged<Schedule> schedule;
    std::int64_t length = 0;
    std::int64_t stair = 1;
    std::vector<ParameterGroup> groups;
  };

  void add_plan(const std::string& name, const Value& table, std::vector<Member> members,
                Stages& stages, Faults& faults);
  void allocate(ParameterGroup& group, bool offload);
  static void step_group(const ParameterGroup& group, double lr, const Gradients& gradients,
                         const std::vector<bool>& used, const at::Tensor& apply);
  static void count_steps(const ParameterGroup& group, const std::vector<bool>& used,
                          const at::Tensor& apply);
  double rate(const Plan& plan, double lr, std::int64_t step) const;

  std::int64_t steps_per_epoch_;
  std::int64_t batch_size_;
  bool sharded_;
  std::vector<Plan> plans_;
  Pieces state_;
};

}  // namespace trainyard::host
