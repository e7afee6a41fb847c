#include "trainyard/runtime.hpp"

#include "dist/launch.hpp"
#include "system/signals.hpp"
#include "train/session.hpp"
#include "trainyard/error.hpp"

namespace trainyard {

Value run_pipeline(const std::vector<std::filesystem::path>& files,
                   const std::vector<std::string>& settings) {
  if (files.empty()) throw Error("run_pipeline needs at least one file");
  const host::SavedSignals signals;
  host::Ending ending;
  try {
    const Placement placement = host::find_placement();
    if (placement.size > 1) host::set_log_rank(placement.rank);
    ending = host::train({.sources = {files, settings}, .placement = placement});
  } catch (const std::exception& error) {
    ending.signal = host::stop_signal();
    if (ending.signal == 0 || dynamic_cast<const MachineError*>(&error) == nullptr)
      throw Error(host::message_of(error));
  }
  if (ending.signal != 0) throw Error("the run was stopped by ", host::signal_name(ending.signal));
  return ending.result;
}

}  // namespace trainyard
