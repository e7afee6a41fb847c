#include "trainyard/layers/generation.hpp"

#include <trainyard/error.hpp>

#include "halved_weights.hpp"
#include "trainyard/layers/tokens.hpp"

namespace trainyard::layers {
namespace {

double setting(const Fields& in, const char* name, double fallback) {
  return in.find(name) != nullptr ? in.tensor(name).item<double>() : fallback;
}

at::Tensor penalised(const at::Tensor& logits, const at::Tensor& seen, double penalty) {
  const at::Tensor all = logits.to(at::kCPU, at::kFloat), own = all.gather(1, seen);
  return all.scatter(1, seen, at::where(own < 0, own * penalty, own / penalty));
}

}  // namespace

Sequence Past::begin(const at::Tensor& positions, const at::Tensor& real) {
  if (positions.size(1) == 0 || (real.defined() && real.dim() != 2))
    throw Error("it needs at least one token, and takes only a mask of [N, T]");
  caches_.clear();
  positions_ = positions;
  real_ = real;
  if (!real.defined()) return {.causal = true};
  const at::Tensor earlier = real.new_ones({real.size(1), real.size(1)}).tril();
  return {.mask = full_mask(real.unsqueeze(1) & earlier), .causal = true};
}

Sequence Past::advance() {
  positions_ = positions_.slice(1, -1) + 1;
  if (!real_.defined()) return {};
  real_ = at::constant_pad_nd(real_, {0, 1}, 1);
  return {.mask = real_.unsqueeze(1).unsqueeze(1)};
}

Sampler::Sampler(const Fields& settings)
    : temperature_(setting(settings, "temperature", 0)),
      top_p_(setting(settings, "top_p", 1)),
      top_k_(std::llround(setting(settings, "top_k", 0))),
      random_(std::llround(setting(settings, "seed", 0))) {}

at::Tensor Sampler::pick(const at::Tensor& logits) {
  if (temperature_ <= 0) return logits.argmax(1).cpu();
  const auto [best, ids] =
      logits.cpu()
          .to(at::kDouble)
          .topk(top_k_ > 0 ? std::min(top_k_, logits.size(1)) : logits.size(1), 1);
  const at::Tensor odds = (best / temperature_).softmax(1);
  const at::Tensor ends = (odds * (odds.cumsum(1) - odds < top_p_)).cumsum(1);
  std::vector<double> draws(logits.size(0));
  for (double& draw : draws) draw = random_.uniform();
  const at::Tensor marks = at::tensor(draws, at::kDouble).unsqueeze(1) * ends.slice(1, -1);
  return ids.gather(1, (ends <= marks).sum(1, true)).squeeze(1);
}

Fields generate(Fields in, std::int64_t rows,
                const std::function<at::Tensor(const Fields&)>& next_logits) {
  const at::Tensor stop =
      in.find("stop") != nullptr ? in.tensor("stop").cpu() : at::empty({0}, at::kLong);
  const HalvedWeights halved;
  Sampler sampler(in);
  const double penalty = setting(in, "repetition_penalty", 1);
  const std::optional<Field> listener =
      in.find("listener") != nullptr ? std::optional(in.at("listener")) : std::nullopt;
  at::Tensor seen = in.find("ids") != nullptr ? in.tensor("ids").to(at::kCPU, at::kLong)
                                              : at::empty({rows, 0}, at::kLong);
  Tensors columns{at::empty({rows, 0}, at::kLong)};
  at::Tensor stopped = at::zeros({rows, 1}, at::kBool);
  for (auto left = std::llround(setting(in, "max_tokens", 64));
       left > 0 && !stopped.all().item<bool>(); --left) {
    const at::Tensor logits = next_logits(in);
    const at::Tensor next =
        sampler.pick(penalty == 1 ? logits : penalised(logits, seen, penalty)).unsqueeze(1);
    if (penalty != 1) seen = at::cat({seen, next}, 1);
    columns.push_back(next.masked_fill(stopped, -1));
    if (listener) listener->object().as<Listener>()->hear(columns.back());
    stopped |= at::isin(next, stop);
    in = {{"ids", next}};
  }
  return {{"ids", at::cat(columns, 1)}};
}

}  // namespace trainyard::layers
