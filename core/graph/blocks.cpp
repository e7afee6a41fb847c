#include "graph/blocks.hpp"

namespace trainyard::host {

void Blocks::configure(bool recompute, const Pieces& buffers) {
  settings_.resize(weights_.blocks().size(), {recompute, recompute ? buffers : Pieces()});
}

Tensors Blocks::run(Block block, const Tensors& inputs, BlockBody body) {
  const auto number = static_cast<std::size_t>(block);
  if (number >= settings_.size())
    throw Error("Context::block was given no declared block, or ran in a constructor");
  if (std::exchange(inside_, true)) throw Error("blocks cannot be nested");
  const std::vector<Parameter*>& parameters = weights_.blocks()[number];
  const bool sharded = weights_.sharding().mode == Shard::parameters;
  const bool recording = at::GradMode::is_enabled();

  if (sharded) weights_.gather(parameters);
  const Tensors outputs =
      recording && settings_[number].recompute
          ? run_recomputed(std::move(body), inputs, parameters, settings_[number].buffers, device_)
          : body(inputs);
  inside_ = false;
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

void Blocks::begin_backward(std::function<void(int)> done) {
  done_ = std::move(done);
  cursor_ = std::ssize(calls_);
}

void Blocks::end_backward() {
  rewind_to(-1);
  calls_.clear();
}

// Autograd runs later operations first, so reaching a call means that all after it are over. The
// calls that this rank's gradient bypassed are walked through too: another rank may need them,
// and so the order of collectives never depends on data.
void Blocks::rewind_to(std::ptrdiff_t call) {
  while (cursor_ > call) {
    if (cursor_ < std::ssize(calls_)) {
      const int block = calls_[cursor_];
      Weights::release(weights_.blocks()[block]);
      if (std::ranges::find(calls_, block) - calls_.begin() == cursor_) done_(block);
    }
    if (--cursor_ >= 0) weights_.gather(weights_.blocks()[calls_[cursor_]]);
  }
}

}  // namespace trainyard::host
