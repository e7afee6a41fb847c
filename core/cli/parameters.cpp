// `check --parameters`: builds the models without filling them, so their memory is never touched.
#include <torch/library.h>

#include "cli/commands.hpp"
#include "store/model_configs.hpp"
#include "train/job.hpp"

namespace trainyard::cli {
namespace {

at::Tensor& leave_unfilled(
    at::Tensor& tensor, double /*first*/, double /*second*/,
    std::optional<at::Generator> /*generator*/) {  // NOLINT(performance-unnecessary-value-param)
  return tensor;
}

}  // namespace

Names count_parameters(Planner& planner, bool is_stored) {
  Stages stages(planner.registry());
  TensorFiles files(planner.resolve(), stages);
  const Plan draft = planner.resolve();
  try {
    if (!is_stored) configure_models(planner, draft, stages, files);
  } catch (const Error& error) {  // A pipeline that gives every size needs no network.
    const auto is_open = [](const auto& entry) { return has_gaps(entry.second); };
    if (std::ranges::any_of(draft.stages(Kind::model), is_open)) throw;
    warn("what the weights imply is left out:\n" + message_of(error));
  }
  const Plan plan = planner.resolve();
  for (auto [name, table] : plan.stages(Kind::model)) {
    table.erase("weights");
    if (has_gaps(table))
      throw UsageError(
          fmt::format("the size of model.{} depends on the data; use --step, or set the options "
                      "that take its facts",
                      name));
  }
  constexpr auto kKey = c10::DispatchKey::DeferredInit;  // LibTorch keeps it free for this.
  torch::Library everything(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  everything.fallback(torch::CppFunction::makeFallthrough());
  torch::Library fills(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  fills.impl("normal_", leave_unfilled).impl("uniform_", leave_unfilled);
  const c10::impl::IncludeDispatchKeyGuard unfilled(kKey);

  Group group;
  return Graph(plan, stages, group, std::nullopt).parameter_counts();
}

}  // namespace trainyard::cli
