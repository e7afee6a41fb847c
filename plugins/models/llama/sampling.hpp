#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::llama {

/// A number among a method's inputs.
inline double setting(const Fields& in, const char* name, double fallback) {
  return in.find(name) != nullptr ? in.tensor(name).item<double>() : fallback;
}

/// Picks the next tokens. Its draws depend on the seed alone, so all ranks pick alike.
class Sampler {
 public:
  explicit Sampler(const Fields& in)
      : temperature_(setting(in, "temperature", 0)),
        top_p_(setting(in, "top_p", 1)),
        top_k_(std::llround(setting(in, "top_k", 0))),
        random_(std::llround(setting(in, "seed", 0))) {}

  /// From logits [N, vocabulary] to ids [N], on the CPU.
  at::Tensor pick(const at::Tensor& logits) {
    if (temperature_ <= 0) return logits.argmax(1).cpu();
    const auto [best, ids] =
        logits.cpu()
            .to(at::kDouble)
            .topk(top_k_ > 0 ? std::min(top_k_, logits.size(1)) : logits.size(1), 1);
    const at::Tensor odds = (best / temperature_).softmax(1);
    const at::Tensor ends = (odds * (odds.cumsum(1) - odds < top_p_)).cumsum(1);
    std::vector<double> draws(logits.size(0));
    for (double& draw : draws) draw = random_.uniform();
    return ids
        .gather(
            1,
            (ends <= at::tensor(draws, at::kDouble).unsqueeze(1) * ends.slice(1, -1)).sum(1, true))
        .squeeze(1);
  }

 private:
  double temperature_;
  double top_p_;
  std::int64_t top_k_;
  Random random_;
};

}  // namespace trainyard::llama
