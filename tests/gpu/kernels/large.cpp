// The kernels on large tensors: how fast they move memory, and that they reach past 2^31 elements.
#include <ATen/DeviceAccelerator.h>

#include <chrono>
#include <trainyard/kernels.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

using I = std::int64_t;
/// Each runs a kernel, and returns every tensor that it reads or writes; one that is both, twice.
using Workloads = std::vector<std::pair<std::string, std::function<Tensors()>>>;

// A block of Llama 3.2 1B, so the MLP is 4 times as wide, and 3 heads in 4 are queries.
Workloads workloads(I rows, I width, at::Device device) {
  const auto low = [=](at::IntArrayRef shape) {
    return at::randn(shape, device).to(at::kBFloat16);
  };
  const at::Tensor x = at::randn({8, rows / 8, width}, device), branch = low(x.sizes());
  const at::Tensor weight = at::randn({1, 1, width}, device), by = low({8, 1, width});
  const at::Tensor wide = low({rows, 4 * width}), factor = wide.clone(), dy = wide.clone();
  const at::Tensor bias = at::randn(4 * width, device), angles = at::randn({rows, 32}, device);
  const at::Tensor heads = low({rows, width / 64 * 5 / 4, 64}),
                   logits = low({rows / 4, 64 * width});
  const at::Tensor order = at::randperm(rows, at::dtype(at::kLong).device(device));
  const at::Tensor bytes =
      at::zeros({rows / 32, 3, 24 * width}, at::dtype(at::kByte).device(device));
  const at::Tensor table = at::randn({3, 256}, device), one = at::ones({}, device);
  const at::Tensor state = at::rand({5, wide.numel()}, device), picks = order % 8;
  const gpu::Norm rms{x, {}, branch, weight, {}, 0, 1e-6, true},
      adaptive{x, by, branch, by, by, 1, 1e-6};
  const gpu::Normed kept = gpu::norm(rms, at::kBFloat16, true);

  const auto norm = [=](const gpu::Norm& in) {
    const gpu::Normed out = gpu::norm(in, at::kBFloat16, true);
    return Tensors{x, branch, out.sum, out.y, out.unit};
  };
  const auto norm_backward = [=, dsum = x.clone(), dnormed = branch.clone()](gpu::Norm in) {
    in.x = kept.unit;
    const gpu::NormGradients d =
        gpu::norm_backward(in, kept.scales, dsum, dnormed, at::kFloat, at::kBFloat16);
    gpu::add_up({{d.dweight, at::empty_like(in.weight)}});
    return Tensors{in.x, dsum, dnormed, d.dx, d.dbranch, in.gate.defined() ? branch : one};
  };
  const auto adamw = [=](const Tensors& slots) {
    gpu::update({gpu::UpdateRule::Kind::adamw, 0.9, 0.99, 1e-8, 0.1},
                {{{{state[0], state[1], slots, one}, one, wide.view(-1), state[4]}},
                 one / 1e3,
                 one,
                 one / 1e3});
    return Tensors{state[0], state[0], state[1], slots[0], slots[0],
                   slots[1], slots[1], wide,     state[4], state[4]};
  };
  const gpu::Activation swiglu{"silu", wide, {}, factor}, gelu{"gelu", wide, bias};
  return {
      {"copy", [=] { return Tensors{state[2].copy_(state[3]), state[3]}; }},
      {"residual and rms norm", [=] { return norm(rms); }},
      {"residual and rms norm, backward", [=] { return norm_backward(rms); }},
      {"gate and modulation", [=] { return norm(adaptive); }},
      {"gate and modulation, backward", [=] { return norm_backward(adaptive); }},
      {"swiglu", [=] { return Tensors{wide, factor, gpu::activate(swiglu)}; }},
      {"swiglu, backward",
       [=] { return Tensors{wide, factor, dy, dy, gpu::activate_backward(swiglu, dy).both}; }},
      {"bias and gelu", [=] { return Tensors{wide, gpu::activate(gelu)}; }},
      {"bias and gelu, backward",
       [=] { return Tensors{wide, dy, dy, gpu::activate_backward(gelu, dy).both}; }},
      {"a bias's gradient", [=] { return Tensors{wide, gpu::sum_rows(wide)}; }},
      {"rotary positions",
       [=] {
         gpu::rotate({{heads}, {heads}, 1, angles, angles});
         return Tensors{heads, heads};
       }},
      {"cross-entropy",
       [=, labels = picks.slice(0, 0, rows / 4)] {
         return Tensors{logits, logits, gpu::cross_entropy(logits, labels, 1)};
       }},
      {"routing", [=] { return Tensors{picks, picks, gpu::route(picks, 8, 16).sources}; }},
      {"moving rows",
       [=] { return Tensors{wide, gpu::gather_rows(wide, order.unsqueeze(1), at::kBFloat16)}; }},
      {"bytes", [=] { return Tensors{bytes, gpu::look_up(bytes, table)}; }},
      {"noise", [=] { return Tensors{gpu::draw_normal(order, 2 * width)}; }},
      {"adamw", [=] { return adamw({state[2], state[3]}); }},
      {"adamw with bf16 state",
       [=, slots = state.slice(0, 2, 4).to(at::kBFloat16).unbind()] { return adamw(slots); }},
  };
}

class KernelTimings final : public Callback {
 public:
  struct Options {
    I rows = 16384;
    I width = 2048;
    I repeats = 20;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Logs each kernel's seconds/NAME and bytes/NAME, and those of a plain copy.");
    spec.option("rows", &Options::rows, "The number of tokens, a multiple of 32.").at_least(32);
    spec.option("width", &Options::width, "The model's width, a multiple of 64.").at_least(64);
    spec.option("repeats", &Options::repeats, "How many launches to time.").at_least(1);
  }

  KernelTimings(Options options, Context& context) : options_(options), device_(context.device()) {}

  void after_record(Run& run, const Value& /*record*/) override {
    const auto now = [&] {
      if (device_.is_cuda()) at::accelerator::synchronizeDevice(device_.index());
      return std::chrono::steady_clock::now();
    };
    for (const auto& [name, work] : workloads(options_.rows, options_.width, device_)) {
      I bytes = 0;
      for (const at::Tensor& tensor : work()) bytes += static_cast<I>(tensor.nbytes());
      const auto start = now();
      for (I i = 0; i < options_.repeats; ++i) work();
      const std::chrono::duration<double> all = now() - start;
      run.add_to_record("seconds/" + name, all.count() / static_cast<double>(options_.repeats));
      run.add_to_record("bytes/" + name, bytes);
    }
  }

 private:
  Options options_;
  at::Device device_;
};

// It needs 13 GB. The last rows of a tensor must come out as they do on their own.
class KernelReach final : public Callback {
 public:
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Logs as reach/NAME whether each kernel is right beyond 2^31 elements.");
  }

  KernelReach(Options /*options*/, Context& context) : device_(context.device()) {}

  void after_record(Run& run, const Value& /*record*/) override {
    constexpr I kWidth = 4096, kRows = (I{1} << 31) / kWidth + 8;
    const at::Tensor tail = at::randn({8, kWidth}, device_).to(at::kBFloat16);
    const at::Tensor weight = at::randn({1, 1, kWidth}, device_),
                     half = at::full({}, 0.5F, device_);
    const at::Tensor angles = at::randn({1, 64}, device_);
    const auto numbers = [&](const at::Tensor& x) { return at::arange(x.size(0), device_); };
    const std::map<std::string, std::function<at::Tensor(const at::Tensor&)>> kernels{
        {"norm and its gradient",
         [&](const at::Tensor& x) {
           const gpu::Norm in{x.unsqueeze(0), {}, {}, weight, {}, 0, 1e-6};
           const gpu::Normed out = gpu::norm(in, at::kBFloat16, false);
           return gpu::norm_backward(in, out.scales, {}, out.y, at::kBFloat16, {}).dx[0];
         }},
        {"activation", [](const at::Tensor& x) { return gpu::activate({"relu", x}); }},
        {"sum of rows",
         [](const at::Tensor& x) { return gpu::sum_rows(x).sum(1).to(at::kBFloat16); }},
        {"rotary positions",
         [&](const at::Tensor& x) {
           const Tensors heads{x.unflatten(1, {-1, 128})};
           gpu::rotate({heads, heads, 1, angles, angles});
           return x;
         }},
        {"cross-entropy",
         [&](const at::Tensor& x) { return gpu::cross_entropy(x, numbers(x) % 8, 1), x; }},
        {"moving rows",
         [&](const at::Tensor& x) {
           return gpu::gather_rows(x, numbers(x).unsqueeze(1), at::kBFloat16);
         }},
        {"update",
         [&](const at::Tensor& x) {
           gpu::update({gpu::UpdateRule::Kind::sgd},
                       {{{{x.view(-1), x.view(-1), {}, half}, half}}, half, half});
           return x;
         }},
    };
    for (const auto& [name, kernel] : kernels) {
      const at::Tensor x = tail.new_zeros({kRows, kWidth});
      x.slice(0, -8).copy_(tail);
      run.add_to_record("reach/" + name, kernel(x).slice(0, -8).equal(kernel(tail.clone())));
    }
  }

 private:
  at::Device device_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, kernel_timings, trainyard::KernelTimings)
TRAINYARD_EXPORT(callback, kernel_reach, trainyard::KernelReach)
