#include "cli/commands.hpp"
#include "config/reader.hpp"

namespace trainyard::cli {

std::optional<RunAddress> Arguments::run() const {
  return inputs.empty() ? std::nullopt : RunAddress::parse(inputs.front());
}

RunAddress Arguments::need_run() const {
  if (const auto address = run()) return *address;
  Names runs;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator("runs", ignored)) {
    if (RunAddress::parse(entry.path())) runs.push_back(entry.path());
  }
  std::ranges::sort(runs);
  const std::string remedy =
      fs::exists(fs::path(inputs.front()) / "lock", ignored)
          ? "a run there ended before it began to train, so repeat its `trainyard run`"
      : runs.empty() ? "`trainyard run` makes one"
                     : suggest(inputs.front(), runs);
  throw UsageError(
      fmt::format("{} is no run folder, which would hold pipeline.toml and manifest.json; {}",
                  inputs.front(), remedy));
}

void Arguments::need_dataset(const Plan& plan) const {
  if (plan.tree["dataset"].find(dataset) != nullptr) return;
  throw UsageError(fmt::format("--dataset {}: there is no such dataset; {}", dataset,
                               suggest(dataset, names_in(plan.tree["dataset"]))));
}

Sources Arguments::sources() const {
  Sources sources{{inputs.begin(), inputs.end()}, set, unset};
  if (const auto address = run()) {
    sources.files.front() = address->folder / "pipeline.toml";
    sources.is_stored = true;
  }
  return sources;
}

}  // namespace trainyard::cli
