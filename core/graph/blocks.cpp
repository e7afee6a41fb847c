#include "graph/blocks.hpp"

#include <c10/util/ScopeExit.h>

namespace trainyard::host {

void Blocks::configure(bool recompute, const Pieces& buffers) {
  settings_.resize(weights_.blocks().size(), {recompute, recompute ? buffers : Pieces()});
}

Tensors Blocks::run(Block block, const Tensors& inputs, BlockBody body) {
  const auto number = static_cast<std::size_t>(block);
  if (number >= settings_.size())
    throw Error("Context::block was given no declared block, or ran in a constructor");
  if (std::exchange(inside_, true)) throw Error("blocks cannot be nested");
  const auto leave = c10::make_scope_exit([this] { inside_ = false; });
  const std::vector<Parameter*>& parameters = weights_.blocks()[number];
  const bool sharded = weights_.sharding().mode == Shard::parameters;
  const bool recording = at::GradMode::is_enabled();

  if (sharded) {
    pass_.push_back(static_cast<int>(number));
    gather(pass_.back(), guess_block_after(pass_.back()));
  }
  const Tensors outputs =
      recording && settings_[number].recompute
          ? run_recomputed(std::move(body), inputs, parameters, settings_[number].buffers, device_)
          : body(inputs);
  if (sharded) Weights::release(parameters);
  if (!sharded || !recording) return outputs;

  const std::ptrdiff_t call = std::ssize(calls_);
  calls_.push_back(static_cast<int>(number));
  for (const at::Tensor& output : outputs) {
    if (output.grad_fn())
      output.register_hook([this, call](const at::Tensor&) { rewind_to(call); });
  }
  return outputs;
}

// Every rank enters the same blocks, so every rank guesses alike.
int Blocks::guess_block_after(int block) const {
  const std::size_t next = pass_.size();
  if (next <= last_pass_.size() && last_pass_[next - 1] == block)
    return next < last_pass_.size() ? last_pass_[next] : kNone;
  return block + 1 < std::ssize(settings_) ? block + 1 : kNone;
}

// The next block's shards travel while this one computes.
void Blocks::gather(int block, int next) {
  if (block_ahead_ != block) {
    weights_.abandon_gather(std::exchange(gather_ahead_, {}));
    gather_ahead_ = weights_.start_gather(weights_.blocks()[block]);
  }
  weights_.finish_gather(std::exchange(gather_ahead_, {}));
  block_ahead_ = next;
  if (next != kNone) gather_ahead_ = weights_.start_gather(weights_.blocks()[next]);
}

void Blocks::drop_gather_ahead() {
  weights_.abandon_gather(std::exchange(gather_ahead_, {}));
  block_ahead_ = kNone;
}

void Blocks::end_forward() {
  drop_gather_ahead();
  if (!pass_.empty()) last_pass_ = std::exchange(pass_, {});
}

void Blocks::begin_backward(std::function<void(int)> done) {
  done_ = std::move(done);
  cursor_ = std::ssize(calls_);
  is_going_back_ = true;
}

void Blocks::end_backward() {
  rewind_to(-1);
  calls_.clear();
  is_going_back_ = false;
}

// Autograd runs later operations first, so reaching a call means that all after it are over. The
// calls that this rank's gradient bypassed are walked through too: another rank may need them,
// and so the order of collectives never depends on data.
void Blocks::rewind_to(std::ptrdiff_t call) {
  if (!is_going_back_) {
    throw Error(
        "a gradient cannot be taken through sharded parameters during the forward pass; set "
        "run.shard = \"gradients\"");
  }
  while (cursor_ > call) {
    if (cursor_ < std::ssize(calls_)) {
      const int block = calls_[cursor_];
      Weights::release(weights_.blocks()[block]);
      if (std::ranges::find(calls_, block) - calls_.begin() == cursor_) done_(block);
    }
    if (--cursor_ >= 0) gather(calls_[cursor_], cursor_ > 0 ? calls_[cursor_ - 1] : kNone);
  }
}

}  // namespace trainyard::host
