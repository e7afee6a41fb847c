// Each loss is a sum divided by its count over the whole update, and a count is often not known
// until the last micro-batch has run. So the backward passes divide by estimates. If all were off
// by one factor, which is always so for a single loss, the gradient is corrected by it. Otherwise
// the update runs again with the true counts.
#include "train/updater.hpp"

#include <cmath>

#include "train/flops.hpp"

namespace trainyard::host {
namespace {

constexpr std::int64_t kLossScaleGrowthInterval = 2000;
// The first update has to fit under a loss scale so many times that of the updates after it.
constexpr double kLossScaleMargin = 8;

// The numbers of an Outcome that ranks add up, and then those that the update's verdict gives.
constexpr std::array kAmounts{&Outcome::bad_samples, &Outcome::samples, &Outcome::tokens,
                              &Outcome::flops};
constexpr std::array kVerdict{&Outcome::grad_norm, &Outcome::loss_scale};

// Whether those that are not 0 agree. This waits for the device.
bool are_alike(const at::Tensor& corrections) {
  if (GraphRecorder* recorder = GraphRecorder::current()) recorder->note_wait();
  return ((corrections == 0) | (corrections >= corrections.max() * (1 - 1e-7))).all().item<bool>();
}

bool is_finite(const at::Tensor& number) { return number.isfinite().item<bool>(); }

}  // namespace

Outcome QueuedUpdate::outcome() const {
  const std::vector<double> numbers = verdict.get();
  Outcome outcome{.totals = totals.get()};
  auto next = numbers.begin();
  for (const auto member : kAmounts) outcome.*member = *next++;
  for (const auto member : kVerdict) outcome.*member = *next++;
  outcome.finite = *next != 0;
  return outcome;
}

Updater::Updater(Graph& graph, Optimizers& optimizers, Group& group, at::Device device,
                 std::optional<double> clip)
    : graph_(graph),
      weights_(graph.weights()),
      optimizers_(optimizers),
      group_(group),
      device_(device),
      clip_(clip),
      gradients_(weights_, graph, group),
      used_(weights_.trainable().size()),
      loss_scale_(at::ones({}, device)),
      steps_on_device_(optimizers.first_off_device().empty()),
      last_{at::ones({}, at::dtype(at::kBool).device(device))} {
  for (const Node& node : graph.nodes()) {
    if (node.weight != 0 && node.needs_gradient && node.plan.runs_in(kTraining))
      losses_.push_back(&node);
  }
  if (losses_.empty()) {
    throw UsageError(
        "no loss depends on a parameter that trains; look at `in`, `on`, `weight` and `freeze`");
  }
}

void Updater::scale_loss(double scale, std::int64_t finite_streak) {
  loss_scale_.fill_(scale);
  growth_count_ =
      at::full({}, finite_streak % kLossScaleGrowthInterval, at::dtype(at::kInt).device(device_));
}

void Updater::capture_updates() {
  capture_.emplace(graph_, device_);
  if (const std::string obstacle = capture_->known_obstacle(); !obstacle.empty()) {
    capture_->give_up(obstacle);
  } else if (group_.has_communicator()) {
    capture_->give_up("the run communicates between ranks");
  } else if (!steps_on_device_) {
    capture_->give_up(optimizers_.first_off_device() + " takes its rate on the host");
  }
}

void Updater::average(const std::string& set, std::function<at::Tensor()> next_weight) {
  if (next_average_weight_) return;
  averaged_set_ = set;
  next_average_weight_ = std::move(next_weight);
}

void Updater::try_passes(const std::vector<MicroBatch>& batches) {
  const Snapshot buffers(weights_.live_buffers()), state(graph_.state());
  Divisors divisors = known_counts(batches);
  accumulate(batches, divisors, batches.front().samples());
  buffers.restore();
  state.restore();
}

void Updater::clip_gradients() {
  if (!std::exchange(are_gradients_clipped_, true)) gradients_.scale(last_.gradient_scale);
}

Updater::Divisors Updater::known_counts(const std::vector<MicroBatch>& batches) {
  Divisors divisors;
  for (const Node* loss : losses_) {
    if (!loss->count_field) continue;
    const at::Tensor& count = divisors[loss] =
        at::zeros({}, at::dtype(at::kDouble).device(device_));
    for (const MicroBatch& batch : batches) {
      if (batch.samples() == 0) continue;
      guarded(loss->plan.key() + ".count",
              [&] { count.add_(count_in(batch, *loss->count_field)); });
    }
    group_.all_reduce(count);
  }
  return divisors;
}

// From the first micro-batch of every rank, as if the rest were like them.
void Updater::estimate(Divisors& divisors, const std::vector<Score>& scores,
                       const std::vector<MicroBatch>& batches, std::int64_t samples) {
  if (divisors.size() == losses_.size()) return;
  const auto planned = static_cast<double>(samples);
  // Any estimate will do for one loss, unless a gradient that is too large overflows float16.
  if (losses_.size() == 1 && !growth_count_.defined()) {
    divisors[losses_.front()] = at::full({}, planned, at::dtype(at::kDouble).device(device_));
    return;
  }
  Tally seen(device_);
  seen.add(scores, batches.front().filler);
  const at::Tensor seen_samples = seen.reduce(
      group_, {upload_numbers({static_cast<double>(batches.front().samples())}, device_)})[0];
  for (const Node* loss : losses_) {
    const at::Tensor count = seen.terms_of(loss->plan.name).count;
    divisors.try_emplace(loss, batches.size() == 1
                                   ? count
                                   : planned * at::where(count > 0, count / seen_samples, 1));
  }
}

at::Tensor Updater::objective_of(const std::vector<Score>& scores, const Divisors& divisors) const {
  at::Tensor objective = scores.empty() ? at::Tensor() : graph_.last_pass().anchor;
  for (const auto& [node, terms] : scores) {
    const auto divisor = divisors.find(node);
    if (divisor == divisors.end()) continue;
    const bool is_known = terms.count.is_cpu();
    const bool is_empty = is_known && terms.count.item<double>() == 0;
    if (is_empty && !graph_.last_pass().communicated) continue;
    const at::Tensor sum = is_known && !is_empty
                               ? terms.sum
                               : at::where(upload(terms.count, device_) != 0, terms.sum, 0);
    const at::ScalarType dtype = at::promote_types(sum.scalar_type(), at::kFloat);
    const at::Tensor factor = loss_scale_.to(at::kDouble) * node->weight / divisor->second;
    const at::Tensor term = sum.to(dtype) * at::where(divisor->second != 0, factor, 0).to(dtype);
    objective = objective.defined() ? objective + term : term;
  }
  return objective;
}

Updater::Sums Updater::accumulate(const std::vector<MicroBatch>& batches, Divisors& divisors,
                                  std::int64_t samples) {
  Tally tally(device_);
  Outcome own;
  std::optional<FlopCounter> counter;
  if (counts_flops_ || (capture_ && capture_->is_capturing())) counter.emplace();
  gradients_.begin_update();
  for (const MicroBatch& batch : batches) {
    const std::vector<Score> scores =
        batch.indices.empty() ? std::vector<Score>() : graph_.forward(kTraining, batch);
    estimate(divisors, scores, batches, samples);
    gradients_.backward(objective_of(scores, divisors), &batch == &batches.back(), batch.filler);
    tally.add(scores, batch.filler);
    own.bad_samples += static_cast<double>(batch.bad.size());
    own.samples += static_cast<double>(batch.samples());
    if (batch.samples() > 0) own.tokens += static_cast<double>(graph_.last_pass().tokens);
  }
  gradients_.finish_update();
  if (counter) own.flops = counter->flops();

  std::vector<double> numbers;  // The amounts, and then who used each parameter.
  for (const auto member : kAmounts) numbers.push_back(own.*member);
  for (std::size_t i = 0; i < used_.size(); ++i)
    numbers.push_back((used_[i] = gradients_.used(i)) ? 1 : 0);
  at::Tensor figures = upload_numbers(numbers, device_);
  if (const at::Tensor uses = gradients_.counted_uses(); uses.defined())
    figures = figures + at::constant_pad_nd(uses, {std::ssize(kAmounts), 0});
  const at::Tensor all = tally.reduce(group_, {figures, gradients_.squared_norm_term()});
  const Tensors parts = all.split_with_sizes({std::ssize(kAmounts), std::ssize(used_), 1});
  const auto& [amounts, users, squared_norm] = std::tie(parts[0], parts[1], parts[2]);
  // Only a rank that may have left a parameter out has to wait, to hear whether all did.
  if (!steps_on_device_ && (group_.size() > 1 || gradients_.counted_uses().defined()) &&
      std::ranges::count(used_, false) > 0) {
    numbers = Readback(users).get();
    used_.assign(numbers.begin(), numbers.end());
  }
  return {std::move(tally), amounts, users, squared_norm.squeeze(0)};
}

// For each loss, the factor that makes up for its estimate; 0 if it counted nothing.
at::Tensor Updater::corrections(const Divisors& divisors, const Tally& tally) const {
  Tensors factors;
  for (const Node* loss : losses_) {
    const at::Tensor count = tally.terms_of(loss->plan.name).count;
    factors.push_back(at::where(count != 0, divisors.at(loss) / count, 0));
  }
  return at::stack(factors);
}

at::Tensor Updater::sum_of_losses(const Tally& tally) const {
  at::Tensor total;
  for (const Node& node : graph_.nodes()) {
    if (node.weight == 0) continue;
    const at::Tensor sum = tally.terms_of(node.plan.name).sum;
    total = total.defined() ? total + sum : sum;
  }
  return total;
}

// The first scale is only a guess, so an update that overflows under it is done again, not skipped.
void Updater::fit_loss_scale(Sums& sums, const std::function<Sums()>& again) {
  if (!is_finite(sum_of_losses(sums.tally))) return;
  const auto first = loss_scale_.item<double>();
  for (double scale = first; !is_finite(sums.squared_norm) && scale >= kLossScaleMargin;) {
    loss_scale_.fill_(scale /= kLossScaleMargin);
    sums = again();
  }
  if (!is_finite(sums.squared_norm)) loss_scale_.fill_(first);  // The scale was not the cause.
}

QueuedUpdate Updater::update(std::int64_t step, const std::vector<MicroBatch>& batches,
                             std::int64_t samples) {
  step_ = step;
  if (weights_.are_lent()) weights_.note_change();
  weights_.refresh_copies();
  const auto body = [&](const std::vector<MicroBatch>& some) { launch(some, samples); };
  capture_ ? capture_->run(batches, c10::str(samples, " ", weights_.are_lent()), body)
           : body(batches);
  has_updated_ = true;
  counts_flops_ = false;
  are_gradients_clipped_ = !last_.gradient_scale.defined();
  if (weights_.are_lent()) clip_gradients();
  return {last_.tally->download(), Readback(last_.verdict)};
}

void Updater::step_optimizers(const Sums& sums, const at::Tensor& scale, const at::Tensor& finite) {
  const at::Tensor applies = finite & (scale != 0);
  const at::Tensor factor = at::where(finite, scale, 1);
  if (!steps_on_device_) {
    gradients_.scale(factor);
    optimizers_.step(step_, gradients_, used_, applies);
    return weights_.note_change();
  }
  last_.gradient_scale = factor.to(at::kFloat);
  Optimizers::DeviceStep step{step_, (sums.users > 0) & applies, last_.gradient_scale};
  // A callback that may write the weights does so before the average is taken.
  last_.has_averaged = next_average_weight_ && !weights_.are_lent();
  if (last_.has_averaged) {
    for (const Piece& piece : weights_.sets().at(averaged_set_))
      step.averages.push_back(piece.local);
    step.average_weight = next_average_weight_() * finite;
  }
  optimizers_.step_on_device(step, gradients_);
}

void Updater::launch(const std::vector<MicroBatch>& batches, std::int64_t samples) {
  Snapshot buffers(weights_.live_buffers());
  Divisors divisors = known_counts(batches);
  const bool guesses = losses_.size() > 1 && divisors.size() < losses_.size() && batches.size() > 1;
  const bool fits_scale = step_ == 0 && growth_count_.defined();
  if (fits_scale) loss_scale_.mul_(kLossScaleMargin);
  Sums sums = accumulate(batches, divisors, samples);
  if (guesses && !are_alike(corrections(divisors, sums.tally))) {
    if (!std::exchange(warned_of_counts_, true)) {
      warn(
          "the losses' counts differ between micro-batches, so such updates run twice; to avoid "
          "that, give each loss a `count` field");
    }
    for (const Node* loss : losses_) divisors[loss] = sums.tally.terms_of(loss->plan.name).count;
    buffers.restore();
    sums = accumulate(batches, divisors, samples);
  }

  if (fits_scale) {
    fit_loss_scale(sums, [&] {
      buffers.restore();
      return accumulate(batches, divisors, samples);
    });
  }

  RECORD_USER_SCOPE("optimizer");
  at::Tensor scale = corrections(divisors, sums.tally).max() / loss_scale_;
  const at::Tensor norm = sums.squared_norm.sqrt() * scale;
  const at::Tensor finite = (norm + sum_of_losses(sums.tally)).isfinite();
  buffers.restore_unless(finite);
  if (clip_) scale = scale * (*clip_ / (norm + 1e-6)).clamp_max(1);
  step_optimizers(sums, scale, finite);
  weights_.spread_updates();
  if (growth_count_.defined()) {
    at::_amp_update_scale_(loss_scale_, growth_count_, finite.logical_not().to(at::kFloat), 2, 0.5,
                           kLossScaleGrowthInterval);
  }
  if (fits_scale) loss_scale_.div_(kLossScaleMargin);
  last_.applied = finite;
  last_.verdict = at::cat({sums.amounts, norm.view(1), loss_scale_.to(at::kDouble).view(1),
                           finite.to(at::kDouble).view(1)});
  last_.tally = std::move(sums.tally);
}

}  // namespace trainyard::host
