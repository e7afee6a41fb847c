#include "trainyard/ranks.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "trainyard/error.hpp"
#include "trainyard/kernels.hpp"
#include "trainyard/services.hpp"

namespace trainyard {
namespace {

using torch::autograd::AutogradContext;

struct Ranks : torch::CustomClassHolder {
  Collectives* collectives = nullptr;

  at::Tensor sum(const at::Tensor& own) const {
    at::Tensor total = own.clone(at::MemoryFormat::Contiguous);
    if (collectives->filler()) total.zero_();
    collectives->all_reduce(total);
    return total;
  }
};

// Every rank uses the sum, so the gradient of each term is the sum of all ranks' gradients.
struct SumOverRanks : torch::autograd::Function<SumOverRanks> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& own,
                            const c10::intrusive_ptr<Ranks>& ranks) {
    context->saved_data["ranks"] = c10::IValue::make_capsule(ranks);
    return ranks->sum(own);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative("gathering from other ranks", "run on one rank");
    const auto capsule = context->saved_data["ranks"].toCapsule();
    return {static_cast<const Ranks&>(*capsule).sum(gradients[0]), {}};
  }
};

}  // namespace

BatchLayout::~BatchLayout() = default;

GatheredRows gather_samples(Context& context, const at::Tensor& rows) {
  const auto ranks = c10::make_intrusive<Ranks>();
  ranks->collectives = context.as<Collectives>();
  if (ranks->collectives == nullptr || ranks->collectives->size() == 1) return {rows};
  const std::int64_t room = context.as<BatchLayout>()->most_samples();
  if (rows.dim() == 0 || rows.size(0) > room)
    throw Error("expected one row for each of at most ", room, " samples, got ", rows.sizes());

  // A last column of ones marks the real rows.
  const std::int64_t first = room * ranks->collectives->rank();
  const std::int64_t total = room * ranks->collectives->size();
  const at::Tensor marked = at::constant_pad_nd(rows.unsqueeze(1).flatten(1), {0, 1}, 1);
  const at::Tensor all = SumOverRanks::apply(
      at::constant_pad_nd(marked, {0, 0, first, total - first - rows.size(0)}), ranks);
  std::vector<std::int64_t> shape = rows.sizes().vec();
  shape[0] = total;
  return {all.slice(1, 0, -1).reshape(shape), all.select(1, -1) != 0, first};
}

}  // namespace trainyard
