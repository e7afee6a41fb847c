// One update: forward and backward passes over its micro-batches, then the optimizers' step.
#pragma once

#include "train/optimizers.hpp"
#include "train/tally.hpp"

namespace trainyard::host {

/// The same on every rank.
struct Outcome {
  Totals totals;
  double grad_norm = 0;  // Before clipping.
  std::int64_t bad_samples = 0;
  /// If not, nothing was changed: no weight, no buffer and no optimizer state.
  bool finite = true;
};

class Updater {
 public:
  Updater(Graph& graph, Weights& weights, Optimizers& optimizers, Group& group, at::Device device,
          std::optional<double> clip);

  /// Collective. `samples` is the planned size of the update, over all ranks.
  Outcome update(std::int64_t step, const std::vector<MicroBatch>& batches, std::int64_t samples,
                 double loss_scale);

  /// Collective. Follows an update that was not finite, and says where that began.
  std::string diagnose(const std::vector<MicroBatch>& batches);

 private:
  /// By loss: what its sum is divided by in the backward pass.
  using Divisors = std::map<const Node*, double>;

  Divisors known_counts(const std::vector<MicroBatch>& batches);
  void estimate(Divisors& divisors, const std::vector<Score>& scores, const MicroBatch& batch,
                std::int64_t samples);
  Outcome accumulate(const std::vector<MicroBatch>& batches, Divisors& divisors,
                     std::int64_t samples, double loss_scale);
  std::optional<double> correction(const Divisors& divisors, const Totals& totals) const;

  Graph& graph_;
  Weights& weights_;
  Optimizers& optimizers_;
  Group& group_;
  at::Device device_;
  std::optional<double> clip_;
  Gradients gradients_;
  std::vector<const Node*> losses_;  // Those that add to the gradient.
  std::vector<bool> used_;
  bool warned_of_counts_ = false;
};

}  // namespace trainyard::host
