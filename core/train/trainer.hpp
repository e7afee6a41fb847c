// The training loop.
#pragma once

#include "store/saver.hpp"
#include "train/cadence.hpp"
#include "train/reporter.hpp"

namespace trainyard::host {

/// Every function is collective.
class Trainer final : public Run {
 public:
  /// The graph must be built, with its weights loaded.
  Trainer(Experiment& experiment, std::int64_t steps);

  /// All but the models' weights.
  void restore(const Checkpoint& checkpoint);
  /// Returns the signal that stopped it, or 0. `folder` is null on all ranks but the first.
  int train(const fs::path& path, RunFolder* folder);

  const Progress& progress() const { return progress_; }
  const Optimizers& optimizers() const { return optimizers_; }

  std::int64_t step() const override { return progress_.step; }
  std::int64_t steps() const override { return steps_; }
  std::int64_t steps_per_epoch() const override { return plan_.steps_per_epoch(); }
  at::Tensor applied() const override { return applied_; }
  void stop(const std::string& reason) override {
    wish_to_stop_ = reason.empty() ? "a callback asked for it" : reason;
  }
  void add_to_record(const std::string& key, Value value) override;
  void add_file(const std::string& key, const std::string& suffix,
                const std::string& contents) override;
  Fields outputs(const std::string& dataset, std::int64_t count, const Names& ports,
                 const std::string& weight_set) override;
  std::vector<Trainable> trainable() const override;
  std::vector<WeightPair> add_weight_set(const std::string& name) override;

 private:
  /// What the ranks have agreed to do after a step.
  struct Agenda {
    bool validate = false;
    bool log = false;
    bool save = false;
    bool signalled = false;
  };

  /// An update whose outcome the host has not read yet.
  struct Unsettled {
    std::int64_t step;  // Counted from 1.
    std::vector<MicroBatch> batches;
    QueuedUpdate update;
  };

  void update(Loader& loader);
  /// The first update after each record stands for the others, in the logged use of the GPU.
  void count_flops_once();
  /// Reads the outcomes of all but the last `lag` updates.
  void settle(std::size_t lag);
  /// Reads the votes of all but the last `lag` steps, or of all if there is something to do.
  Agenda agree(std::size_t lag);
  bool is_ending() const { return progress_.step >= steps_ || !progress_.stop_reason.empty(); }
  /// False if a signal interrupted it.
  bool conclude_step(Agenda& agenda);
  bool add_validation(Value& record);
  bool improves(const Value& record);
  void save();
  Pieces saved_weights() const;
  Pieces stage_state() const;

  Experiment& experiment_;
  const RunKeys& keys_;
  CheckpointerKeys saving_;
  BatchPlan plan_;
  std::int64_t steps_;
  Progress progress_;
  Optimizers optimizers_;
  Updater updater_;
  Pieces saved_weights_;
  std::vector<Staged<Callback>> callbacks_;
  at::Tensor applied_;
  std::deque<Unsettled> unsettled_;
  std::deque<Readback> votes_;
  Value* additions_ = nullptr;  // While callbacks see a record.
  std::string wish_to_stop_;
  bool started_ = false;
  Cadence eval_cadence_;
  Cadence log_cadence_;
  Cadence save_cadence_;
  std::unique_ptr<Reporter> reporter_;
  std::unique_ptr<Saver> saver_;
};

}  // namespace trainyard::host
