// `check --parameters`: builds the models without filling them, so their memory is never touched.
#include <torch/library.h>

#include "cli/commands.hpp"
#include "train/job.hpp"

namespace trainyard::cli {
namespace {

at::Tensor& leave_unfilled(
    at::Tensor& tensor, double /*first*/, double /*second*/,
    std::optional<at::Generator> /*generator*/) {  // NOLINT(performance-unnecessary-value-param)
  return tensor;
}

}  // namespace

void count_parameters(const Plan& plan, Registry& registry) {
  for (const auto& [name, table] : plan.stages(Kind::model)) {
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

  Stages stages(registry);
  Group group;
  const Graph graph(plan, stages, group, std::nullopt);
  for (const std::string& line : graph.parameter_counts()) print(line + "\n");
}

}  // namespace trainyard::cli
