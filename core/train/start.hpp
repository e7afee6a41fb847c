// What a command asks for when it starts a run.
#pragma once

#include "config/document.hpp"
#include "store/checkpoints.hpp"
#include "system/signals.hpp"
#include "trainyard/communicator.hpp"

namespace trainyard::host {

struct Start {
  enum class Command : std::uint8_t { run, resume, fork };
  enum class Restart : std::uint8_t { never, if_changed, always };

  Sources sources;
  Command command = Command::run;
  /// For `resume` and `fork`, whose `sources` begin with this run's pipeline.toml.
  RunAddress run;
  /// When to set an existing run aside. A needed run is set aside only if it has changed.
  Restart restart = Restart::never;
  bool allow_changed_data = false;
  Placement placement;
  /// What a signal does before training has begun.
  OnStop while_preparing = OnStop::interrupt;
  /// Is told, on the first rank, the folder of each run that is finished.
  std::function<void(const fs::path&)> on_finished;
};

}  // namespace trainyard::host
