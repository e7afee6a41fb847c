// `check --parameters`: builds the models without filling them, so their memory is never touched.
#include <torch/library.h>

#include "cli/commands.hpp"
#include "train/experiment.hpp"

namespace trainyard::cli {
namespace {

at::Tensor& leave_unfilled(
    at::Tensor& tensor, double /*first*/, double /*second*/,
    std::optional<at::Generator> /*generator*/) {  // NOLINT(performance-unnecessary-value-param)
  return tensor;
}

}  // namespace

void count_parameters(const Pipeline& pipeline, Registry& registry) {
  for (const auto& [name, table] : pipeline.stages(Kind::model)) {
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
  Weights weights(group, Shard::none, at::kCPU);
  const Graph graph(pipeline, stages, weights, group, std::nullopt);
  for (const std::string& line : parameter_counts(pipeline, weights)) print(line + "\n");
}

}  // namespace trainyard::cli
