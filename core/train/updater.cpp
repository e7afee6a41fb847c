// Each loss is a sum divided by its count over the whole update, and a count is often not known
// until the last micro-batch has run. So the backward passes divide by estimates. If all were off
// by one factor, which is always so for a single loss, the gradient is corrected by it. Otherwise
// the update runs again with the true counts.
#include "train/updater.hpp"

#include <cmath>

namespace trainyard::host {
namespace {

at::Tensor objective_of(const std::vector<Score>& scores,
                        const std::map<const Node*, double>& divisors, double scale) {
  at::Tensor objective;
  for (const auto& [node, terms] : scores) {
    const auto divisor = divisors.find(node);
    if (divisor == divisors.end() || divisor->second == 0) continue;
    if (terms.count.is_cpu() && terms.count.item<double>() == 0) continue;
    const at::Tensor sum =
        terms.count.is_cpu() ? terms.sum : at::where(terms.count != 0, terms.sum, 0);
    const at::Tensor term = sum.to(at::promote_types(sum.scalar_type(), at::kFloat)) *
                            (node->weight * scale / divisor->second);
    objective = objective.defined() ? objective + term : term;
  }
  return objective;
}

bool is_finite(const at::Tensor& tensor) {
  return !tensor.is_floating_point() || tensor.isfinite().all().item<bool>();
}

std::string first_non_finite(const Fields& fields) {
  for (const auto& [name, field] : fields) {
    if (field.is_tensor() && !is_finite(field.tensor())) return name;
  }
  return "";
}

}  // namespace

Updater::Updater(Graph& graph, Weights& weights, Optimizers& optimizers, Group& group,
                 at::Device device, std::optional<double> clip)
    : graph_(graph),
      weights_(weights),
      optimizers_(optimizers),
      group_(group),
      device_(device),
      clip_(clip),
      gradients_(weights, graph.blocks(), group),
      used_(weights.trainable().size()) {
  for (const Node& node : graph.nodes()) {
    if (node.weight != 0 && node.needs_gradient && node.plan.runs_in(kTraining))
      losses_.push_back(&node);
  }
  if (losses_.empty()) {
    throw UsageError(
        "no loss depends on a parameter that trains; look at `in`, `on`, `weight` and `freeze`");
  }
}

Updater::Divisors Updater::known_counts(const std::vector<MicroBatch>& batches) {
  Divisors divisors;
  for (const Node* loss : losses_) {
    if (!loss->count_field) continue;
    double count = 0;
    for (const MicroBatch& batch : batches) {
      if (batch.samples() == 0) continue;
      count += guarded(loss->plan.key() + ".count",
                       [&] { return count_in(batch, *loss->count_field).item<double>(); });
    }
    divisors[loss] = group_.sum({count}).front();
  }
  return divisors;
}

// From the first micro-batch of every rank, as if the rest were like them.
void Updater::estimate(Divisors& divisors, const std::vector<Score>& scores,
                       const MicroBatch& batch, std::int64_t samples) {
  if (divisors.size() == losses_.size()) return;
  std::vector<double> seen(losses_.size() + 1);
  if (losses_.size() > 1) {
    for (std::size_t i = 0; i < losses_.size() && batch.samples() > 0; ++i) {
      seen[i] = std::ranges::find(scores, losses_[i], &Score::node)->terms.count.item<double>();
    }
    seen.back() = static_cast<double>(batch.samples());
    seen = group_.sum(seen);
  }
  for (std::size_t i = 0; i < losses_.size(); ++i) {
    divisors.try_emplace(losses_[i],
                         static_cast<double>(samples) * (seen[i] > 0 ? seen[i] / seen.back() : 1));
  }
}

Outcome Updater::accumulate(const std::vector<MicroBatch>& batches, Divisors& divisors,
                            std::int64_t samples, double loss_scale) {
  Tally tally(device_);
  std::vector<double> numbers(used_.size() + 1);  // Who used each parameter; then bad samples.
  gradients_.begin_update();
  for (const MicroBatch& batch : batches) {
    const std::vector<Score> scores =
        batch.indices.empty() ? std::vector<Score>() : graph_.forward(kTraining, batch);
    estimate(divisors, scores, batch, samples);
    gradients_.backward(objective_of(scores, divisors, loss_scale), &batch == &batches.back(),
                        batch.filler);
    tally.add(scores, batch.filler);
    numbers.back() += static_cast<double>(batch.bad.size());
  }
  gradients_.finish_update();

  for (std::size_t i = 0; i < used_.size(); ++i) numbers[i] = gradients_.used(i) ? 1 : 0;
  Outcome outcome{tally.reduce(group_, numbers, gradients_.squared_norm_term())};
  for (std::size_t i = 0; i < used_.size(); ++i) used_[i] = numbers[i] > 0;
  outcome.bad_samples = static_cast<std::int64_t>(numbers[used_.size()]);
  outcome.grad_norm = std::sqrt(numbers.back());
  return outcome;
}

// The one factor that makes up for the estimates, if there is one; 0 if nothing counted.
std::optional<double> Updater::correction(const Divisors& divisors, const Totals& totals) const {
  double factor = 0;
  for (const Node* loss : losses_) {
    const auto total = totals.find(loss->plan.name);
    if (total == totals.end() || total->second.count == 0) continue;
    const double own = divisors.at(loss) / total->second.count;
    if (factor != 0 && std::abs(own / factor - 1) > 1e-7) return std::nullopt;
    if (factor == 0) factor = own;
  }
  return factor;
}

Outcome Updater::update(std::int64_t step, const std::vector<MicroBatch>& batches,
                        std::int64_t samples, double loss_scale) {
  const Snapshot buffers(weights_.live_buffers());
  Divisors divisors = known_counts(batches);
  Outcome outcome = accumulate(batches, divisors, samples, loss_scale);
  std::optional<double> factor = correction(divisors, outcome.totals);
  if (!factor) {
    if (!std::exchange(warned_of_counts_, true)) {
      warn(
          "the losses' counts differ between micro-batches, so such updates run twice; to avoid "
          "that, give "
          "each loss a `count` field");
    }
    for (const Node* loss : losses_) divisors[loss] = outcome.totals.at(loss->plan.name).count;
    buffers.restore();
    outcome = accumulate(batches, divisors, samples, loss_scale);
  }

  double scale = factor.value_or(1) / loss_scale;
  outcome.grad_norm *= scale;
  outcome.finite = std::isfinite(outcome.grad_norm) &&
                   std::isfinite(total_loss(outcome.totals, graph_).value_or(0));
  if (!outcome.finite) buffers.restore();
  if (!outcome.finite || scale == 0) return outcome;
  if (clip_) scale *= std::min(1.0, *clip_ / (outcome.grad_norm + 1e-6));
  gradients_.scale(scale);
  optimizers_.step(step, gradients_, used_);
  weights_.spread_updates();
  return outcome;
}

std::string Updater::diagnose(const std::vector<MicroBatch>& batches) {
  // The depth goes first, so that a cause sorts before the effects that other ranks see.
  std::string cause;
  const auto note = [&](int depth, bool applies, const std::string& text) {
    if (applies && cause.empty()) cause = std::to_string(depth) + text;
  };
  for (const Piece& piece : weights_.pieces()) {
    note(0, !is_finite(piece.local),
         fmt::format("{} is not finite; check its `weights`, or lower the rate", piece.name));
  }
  const at::NoGradGuard no_gradients;
  for (const MicroBatch& batch : batches) {
    if (batch.indices.empty()) continue;
    const std::string field = batch.filler ? "" : first_non_finite(batch.fields);
    Names samples;
    for (const std::int64_t index : batch.indices) samples.push_back(std::to_string(index));
    note(1, !field.empty(),
         fmt::format("batch.{} is not finite, among samples {}; check the data and its transforms",
                     field, some_of(samples)));
    graph_.forward(
        kTraining, batch, [&](const Node& node, const Fields& /*in*/, const Fields& out) {
          const std::string port = batch.filler || node.metric ? "" : first_non_finite(out);
          note(2, !port.empty(),
               fmt::format("{} is the first node whose '{}' is not finite; lower the rate, or "
                           "raise the precision",
                           node.plan.key(), port));
        });
  }
  const std::vector<Parameter*> trainable = weights_.trainable();
  for (std::size_t i = trainable.size(); i-- > 0;) {
    note(3, !is_finite(gradients_.share(i)),
         fmt::format("the forward pass is finite, but the gradient of {} is not; look for a root, "
                     "logarithm or "
                     "division at zero after it",
                     trainable[i]->name));
  }
  note(4, true, "the gradient's norm overflows; lower the rate or the losses' weights");
  return std::ranges::min(group_.gather(cause)).substr(1);
}

}  // namespace trainyard::host
