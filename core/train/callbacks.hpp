// The callbacks of a run, and what they may ask of it.
#pragma once

#include "plan/timetable.hpp"
#include "train/evaluator.hpp"
#include "train/progress.hpp"

namespace trainyard::host {

/// Takes a file's key, suffix and contents, and returns its path within the run folder.
using MediaStore =
    std::function<std::string(const std::string&, const std::string&, const std::string&)>;

class Callbacks {
 public:
  /// What the run's side of a callback's calls goes to.
  struct Services {
    const Progress& progress;
    const Timetable& timetable;
    Evaluator& evaluator;
    Weights& weights;
    Updater& updater;
  };

  /// Creates and starts them.
  Callbacks(const Plan& plan, Stages& stages, const Services& services);
  ~Callbacks();

  void after_update();
  /// Shows each the record, and adds its entries to it.
  void after_record(Value& record, const MediaStore& store);
  /// Why one wishes the run to end; empty if none does.
  std::string& wish_to_stop();
  void add_state_to(Pieces& pieces) const;

 private:
  class View;
  std::unique_ptr<View> view_;
  std::vector<Staged<Callback>> callbacks_;
};

}  // namespace trainyard::host
