// Compares each kernel, and its gradients, with plain operators in float64 on the CPU.
#include <torch/csrc/autograd/autograd.h>

#include <trainyard/kernels.hpp>
#include <trainyard/layers/positions.hpp>
#include <trainyard/layers/products.hpp>
#include <trainyard/layers/transformer.hpp>
#include <trainyard/nf4.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

using I = std::int64_t;
using Function = std::function<Tensors(const Tensors&)>;

struct Case {
  std::string name;
  Tensors inputs;
  Function ours;
  Function reference;
  bool has_gradients = true;
};

at::Tensor normed(const at::Tensor& x) { return at::layer_norm(x, x.size(-1), {}, {}, 1e-6); }

void add_norms(std::vector<Case>& cases, I width) {
  const auto big = [&] { return at::randn({3, 11, width}) + 0.5; };
  const auto each = [&] { return at::randn({3, width}); };
  cases.push_back({"rms norm",
                   {big(), at::randn(width)},
                   [](auto& t) { return Tensors{layers::norm(t[0], t[1], {}, {.rms = true})}; },
                   [](auto& t) { return Tensors{at::rms_norm(t[0], t[1].sizes(), t[1], 1e-6)}; }});
  cases.push_back(
      {"residual and layer norm",
       {big(), big(), at::randn(width), at::randn(width)},
       [](auto& t) {
         const auto [sum, y] = layers::add_norm({t[0], t[1]}, t[2], t[3], {});
         return Tensors{sum, y};
       },
       [](auto& t) { return Tensors{t[0] + t[1], normed(t[0] + t[1]) * t[2] + t[3]}; }});
  // The modulation's parts are columns of one tensor, so their rows are not always aligned.
  cases.push_back({"gate and modulation",
                   {big(), big(), at::randn({3, 3 * width})},
                   [](auto& t) {
                     const Tensors by = t[2].chunk(3, 1);
                     const auto [sum, y] =
                         layers::add_norm({t[0], t[1], by[0]}, by[1], by[2], {.offset = 1});
                     return Tensors{sum, y};
                   },
                   [](auto& t) {
                     const Tensors by = t[2].unsqueeze(1).chunk(3, 2);
                     const at::Tensor sum = t[0] + by[0] * t[1];
                     return Tensors{sum, normed(sum) * (1 + by[1]) + by[2]};
                   }});
  cases.push_back({"gate",
                   {big(), each(), big()},
                   [](auto& t) { return Tensors{layers::add_gated(t[0], t[1], t[2])}; },
                   [](auto& t) { return Tensors{t[0] + t[1].unsqueeze(1) * t[2]}; }});
}

void add_activations(std::vector<Case>& cases, I width) {
  const auto big = [&] { return 2 * at::randn({21, width}); };
  // On the CPU in float64, the layers' functions are LibTorch's operators.
  for (const std::string& name : layers::activations()) {
    const Function both = [=](auto& t) { return Tensors{layers::activate({name, t[0], t[1]})}; };
    cases.push_back({name + " with a bias", {big(), at::randn(width)}, both, both});
  }
  cases.push_back({"swiglu and a product",
                   {big(), big(), at::randn({5, width}), at::randn(5)},
                   [](auto& t) {
                     return Tensors{layers::activate_linear({"silu", t[0], {}, t[1]}, t[2], t[3])};
                   },
                   [](auto& t) { return Tensors{at::linear(at::silu(t[0]) * t[1], t[2], t[3])}; }});
  cases.push_back({"a product with a bias",
                   {at::randn({1200, 3}), at::randn({width % 100, 3}), at::randn(width % 100)},
                   [](auto& t) { return Tensors{layers::linear(t[0], t[1], t[2])}; },
                   [](auto& t) { return Tensors{at::linear(t[0], t[1], t[2])}; }});
}

void add_rotations(std::vector<Case>& cases, I width) {
  const I half = width % 50 + 1;  // From 8 channels, which is a pack, to sizes that are not.
  for (const bool adjacent : {false, true}) {
    const auto ours = [=](auto& t) {
      const auto pairs = adjacent ? layers::Rotary::Pairs::adjacent : layers::Rotary::Pairs::halves;
      const at::Device device = t[0].device();
      const layers::Rotary rotary(at::arange(5, device), layers::frequencies(2 * half, 100, device),
                                  pairs);
      return Tensors{rotary.apply(t[0])};
    };
    const auto reference = [=](auto& t) {
      const at::Tensor paces = at::pow(100, -at::arange(half, at::kDouble) / half);
      const at::Tensor angles = (at::arange(5).unsqueeze(1) * paces).unsqueeze(1);
      const Tensors x = t[0].unflatten(3, {adjacent ? half : 2, -1}).unbind(adjacent ? 4 : 3);
      const at::Tensor z = at::complex(x[0], x[1]) * at::polar(at::ones_like(angles), angles);
      return Tensors{at::stack({at::real(z), at::imag(z)}, adjacent ? 4 : 3).flatten(3)};
    };
    cases.push_back({adjacent ? "rotary pairs" : "rotary halves",
                     {at::randn({2, 5, 19, 2 * half})},
                     ours,
                     reference});
  }
}

void add_rows(std::vector<Case>& cases, I width) {
  const at::Tensor sources = at::tensor({2, 0, -1, -1, 1, -1, 2, 3}, at::kLong).view({4, 2});
  const at::Tensor targets =
      at::tensor({0, -1, 2, -1, 0, 3, 3, -1, -1, -1}, at::kLong).view({5, 2});
  cases.push_back(
      {"moving rows",
       {at::randn({5, width}), sources, targets},
       [](auto& t) { return Tensors{layers::move_rows(t[0], {t[1], t[2]})}; },
       [](auto& t) { return Tensors{(t[0].index({t[1]}) * (t[1] >= 0).unsqueeze(2)).sum(1)}; }});

  const at::Tensor logits = 5 * at::randn({5, width});
  logits.select(1, 1).fill_(-INFINITY);
  cases.push_back({"cross-entropy",
                   {logits, at::tensor({I{0}, width - 1, width / 2, I{2}, width - 2})},
                   [](auto& t) { return Tensors{gpu::cross_entropy(t[0], t[1], 4), t[0]}; },
                   [](auto& t) {
                     return Tensors{at::cross_entropy_loss(t[0], t[1], {}, at::Reduction::None),
                                    4 * (t[0].softmax(1) - at::one_hot(t[1], t[0].size(1)))};
                   },
                   false});

  constexpr I kExperts = 5, kTile = 4;  // The first expert gets nothing.
  const auto sorted = [](auto& t) {
    std::vector<I> sources, owners, ends, places(t[0].numel());
    for (I expert = 0; expert < kExperts; ++expert) {
      for (const at::Tensor& pick : (t[0] == expert).nonzero().unbind()) {
        places[pick.item<I>()] = std::ssize(sources);
        sources.push_back(pick.item<I>());
      }
      const I needed = std::max(std::ssize(owners) + 1, (std::ssize(sources) + kTile - 1) / kTile);
      owners.resize(expert + 1 < kExperts ? needed : t[0].numel() / kTile + kExperts, expert);
      sources.resize(ends.emplace_back(std::ssize(owners) * kTile), -1);
    }
    return Tensors{at::tensor(places), at::tensor(sources), at::tensor(owners), at::tensor(ends)};
  };
  cases.push_back({"routing",
                   {at::randint(1, kExperts, {width}, at::kLong)},
                   [](auto& t) {
                     const auto [places, sources, owners, ends] = gpu::route(t[0], kExperts, kTile);
                     return Tensors{places, sources, owners, ends};
                   },
                   sorted,
                   false});
}

void add_inputs(std::vector<Case>& cases, I width) {
  const at::Tensor table = at::randn({3, 256});
  cases.push_back(
      {"bytes",
       {at::randint(256, {2, 3, width}, at::kByte)},
       [=](auto& t) { return Tensors{gpu::look_up(t[0], table.to(t[0].device()))}; },
       [=](auto& t) { return Tensors{table.take(t[0] + 256 * at::arange(3).unsqueeze(1))}; },
       false});
  const auto unpacked = [=](auto& t) { return Tensors{nf4::unpack(t[0], {7, width}, at::kFloat)}; };
  cases.push_back({"NF4", {nf4::pack(at::randn({7, width}))}, unpacked, unpacked, false});
  // The second draw shows that the first has moved the generator on as far as on the CPU.
  const auto twice = [=](auto& t) {
    Random random(5);
    const std::vector counters{static_cast<I>(random.reserve_normal(width)),
                               static_cast<I>(random.reserve_normal(width))};
    return Tensors{gpu::draw_normal(at::tensor(counters).to(t[0].device()), width)};
  };
  const auto on_cpu = [=](auto& /*t*/) {
    Random random(5);
    return Tensors{at::stack({random.normal({width}), random.normal({width})})};
  };
  cases.push_back({"noise", {at::zeros(1)}, twice, on_cpu, false});
}

// The inputs are rows of 50 parameters, which take two launches. The last one is left out.
void add_updates(std::vector<Case>& cases, I width) {
  using Kind = gpu::UpdateRule::Kind;
  for (const gpu::UpdateRule& rule : {gpu::UpdateRule{Kind::adamw, 0.9, 0.999, 1e-8, 0.1},
                                      gpu::UpdateRule{Kind::sgd, 0.8, 0, 0, 0.1, true}}) {
    const auto ours = [=](auto& t) {
      const auto number = [&](double x) {
        return at::full({}, x, t[0].options().dtype(at::kFloat));
      };
      const at::Tensor copies = at::empty_like(t[0], at::kBFloat16);
      DeviceUpdate update{{}, number(0.3), number(0.5), number(0.25)};
      for (I i = 0; i < t[0].size(0); ++i) {
        Tensors slots{t[2][i], t[3][i]};
        slots.resize(rule.kind == Kind::adamw ? 2 : 1);
        update.parameters.push_back({{t[0][i], t[1][i], slots, number(7)},
                                     number(i + 1 < t[0].size(0) ? 1 : 0),
                                     copies[i],
                                     t[4][i]});
      }
      gpu::update(rule, update);
      return Tensors{t[0], t[2], t[3], t[4], copies == t[0].to(at::kBFloat16)};
    };
    const auto reference = [=](auto& t) {
      const auto most = [&](int i) { return Tensors{t[i].slice(0, 0, -1)}; };
      t[1].mul_(0.5);
      rule.kind == Kind::adamw
          ? at::_fused_adamw_(most(0), most(1), most(2), most(3), {}, at::full({}, 7.0F), 0.3, 0.9,
                              0.999, 0.1, 1e-8, false, false)
          : at::_fused_sgd_(most(0), most(1), most(2), 0.1, 0.8, 0.3, 0, true, false, false);
      return Tensors{t[0], t[2], t[3], t[4].lerp(t[0], 0.25), at::ones_like(t[0])};
    };
    const at::Tensor all = at::randn({5, width > 1000 ? 3 : 50, width});
    all[3].abs_().add_(0.1);
    cases.push_back(
        {rule.kind == Kind::adamw ? "adamw" : "sgd", all.unbind(), ours, reference, false});
  }
}

// Rounded to the nearest bf16, a moment of 1 that shrinks by a thousandth would stay 1 for ever.
void add_rounding(std::vector<Case>& cases, I /*width*/) {
  const auto ours = [](auto& t) {
    const at::Tensor one = at::ones({}, t[0].device());
    const Tensors slots = at::ones({2, t[0].numel()}, t[0].options().dtype(at::kBFloat16)).unbind();
    gpu::update({gpu::UpdateRule::Kind::adamw, 0.999, 0.999, 1e-8},
                {{{{t[0], t[0].clone(), slots, one}, one}}, one, one});
    return Tensors{((1 - at::stack(slots).to(at::kFloat).mean(1)) / 0.001 - 1).abs() < 0.1};
  };
  cases.push_back({"random rounding",
                   {at::zeros(5000)},
                   ours,
                   [](auto&) { return Tensors{at::ones(2)}; },
                   false});
}

// The results, and then the gradients of a fixed random sum of them, in float64 on the CPU.
Tensors results_of(const Case& one, const Function& function, at::ScalarType rounding,
                   at::TensorOptions options) {
  const at::AutoGradMode recording(one.has_gradients);
  Tensors inputs, wanted, seeds;
  for (const at::Tensor& input : one.inputs) {
    const bool is_real = input.is_floating_point();
    inputs.push_back(is_real ? input.to(rounding).to(options, false, true)
                             : input.to(options.device()));
    if (is_real && one.has_gradients) wanted.push_back(inputs.back().requires_grad_());
  }
  Tensors results = function(inputs);
  for (const at::Tensor& result : results) {
    const at::Tensor seed = Random(seeds.size()).normal(result.sizes());
    seeds.push_back(seed.to(rounding).to(result.options()));
  }
  if (one.has_gradients)
    std::ranges::copy(torch::autograd::grad(results, wanted, seeds), std::back_inserter(results));
  for (at::Tensor& result : results) result = result.detach().cpu().to(at::kDouble);
  return results;
}

// The largest error as a share of the largest value, or infinity if the order of threads matters.
double error_of(const Case& one, at::ScalarType dtype, at::Device device) {
  const Tensors expected =
      results_of(one, one.reference, dtype, at::dtype(at::kDouble).device(at::kCPU));
  Tensors found;
  for (const char* order : {"0", "1", "2"}) {
    setenv("TRAINYARD_SIM_ORDER", order, 1);
    const Tensors again = results_of(one, one.ours, dtype, at::dtype(dtype).device(device));
    if (!found.empty() && !std::ranges::equal(found, again, at::equal)) return INFINITY;
    found = again;
  }
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const at::Tensor share = (found.at(i) - expected[i]).abs().max() / expected[i].abs().max();
    worst = std::max(worst, share.nan_to_num(INFINITY).item<double>());
  }
  return worst;
}

class KernelChecks final : public Callback {
 public:
  struct Options {
    std::vector<I> widths{7, 72, 531, 4203};
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Logs each kernel's error against float64, as kernel/TYPE/NAME.");
    spec.option("widths", &Options::widths, "The lengths of the rows to try.").at_least(4);
  }

  KernelChecks(Options options, Context& context)
      : options_(std::move(options)), context_(context) {}

  void after_record(Run& run, const Value& /*record*/) override {
    std::map<std::string, double> errors;
    for (const I width : options_.widths) {
      at::manual_seed(width);
      std::vector<Case> cases;
      for (const auto add : {add_norms, add_activations, add_rotations, add_rows, add_inputs,
                             add_updates, add_rounding})
        add(cases, width);
      for (const Case& one : cases) {
        for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
          double& worst = errors["kernel/" + dtype_name(dtype) + "/" + one.name];
          worst = std::max(worst, std::min(1e9, error_of(one, dtype, context_.device())));
        }
      }
    }
    for (const auto& [key, error] : errors) run.add_to_record(key, error);
  }

 private:
  Options options_;
  Context& context_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, kernel_checks, trainyard::KernelChecks)
