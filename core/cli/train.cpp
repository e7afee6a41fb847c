#include "cli/commands.hpp"
#include "train/session.hpp"

namespace trainyard::cli {
namespace {

int start(const Arguments& arguments, std::optional<RunAddress> run) {
  const Ending ending = train(
      {arguments.sources(), std::move(run), arguments.allow_changed_data, arguments.placement});
  if (!ending.result.is_none()) {
    leave_report(ending.result["run"].as_text());
    print(to_json(ending.result) + "\n");
  }
  return ending.signal != 0 ? 128 + ending.signal : 0;
}

}  // namespace

int run(const Arguments& arguments) {
  if (arguments.run())
    throw UsageError(fmt::format("{0} is a run folder; go on with it by: trainyard resume {0}",
                                 arguments.inputs.front()));
  return start(arguments, std::nullopt);
}

int resume(const Arguments& arguments) { return start(arguments, arguments.need_run()); }

}  // namespace trainyard::cli
