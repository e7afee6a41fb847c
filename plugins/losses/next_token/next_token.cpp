// The logits of a chunk of tokens exist only for a moment. So their gradient is worked out at once,
// in the forward pass, and the backward pass only scales it.
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <trainyard/device.hpp>
#include <trainyard/kernels.hpp>
#include <trainyard/layers/products.hpp>
#include <trainyard/parameters.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

using torch::autograd::AutogradContext;

constexpr std::int64_t kIgnored = -100;
constexpr std::int64_t kDefaultChunk = 8 << 20;
// Each chunk rewrites the whole gradient of the head. With 128,000 tokens in the vocabulary this is
// 2,000 rows, whose products take several times as long as that does.
constexpr std::int64_t kDefaultGpuChunk = 256 << 20;
// The logits' gradient is rounded before the loss scale is known, and in float16 the probabilities
// of a large vocabulary would vanish. It lies within [-1, 1], so this much of a scale always fits.
constexpr double kFloat16Scale = 1 << 15;

struct Scored {
  at::Tensor sum;
  at::Tensor dlogits;  // Times `scale`; undefined if that is 0.
};

// The port `head`: a matrix, or from a model that caps its logits, that matrix and the cap.
struct Head {
  explicit Head(const Field& field) {
    const auto* both = field.is_object() ? field.object().as<NestedFields>() : nullptr;
    weight = both != nullptr ? both->fields.tensor("weight") : field.tensor();
    if (both != nullptr) cap = both->fields.tensor("cap").item<double>();
  }

  at::Tensor weight;
  double cap = 0;
};

// Turns the logits into cap * tanh(logits / cap), and returns the slope of that. A cap of 0 is
// none.
at::Tensor apply_cap(const at::Tensor& logits, double cap) {
  if (cap == 0) return {};
  at::Tensor slope = logits.div_(cap).tanh_().square().neg_().add_(1);
  logits.mul_(cap);
  return slope;
}

Scored score(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels, double scale,
             double cap) {
  if (gpu::takes({x, weight})) {
    // With rows of whole packs, whatever the vocabulary's size.
    at::Tensor logits =
        x.new_empty({x.size(0), (weight.size(0) + 7) / 8 * 8}).slice(1, 0, weight.size(0));
    at::mm_out(logits, x, weight.t());
    const at::Tensor slope = apply_cap(logits, cap);
    const at::Tensor sum = gpu::cross_entropy(logits, labels, scale).sum();
    return {sum, slope.defined() ? logits.mul_(slope) : logits};
  }
  const at::Tensor wanted = labels.unsqueeze(1);
  at::Tensor logits = layers::product(x, weight.t());
  const at::Tensor slope = apply_cap(logits, cap);
  const at::Tensor log_probabilities = std::exchange(logits, {}).log_softmax(1, at::kFloat);
  const at::Tensor sum = -log_probabilities.gather(1, wanted).sum();
  if (scale == 0) return {sum};
  log_probabilities.exp_().scatter_add_(1, wanted, at::full_like(wanted, -1, at::kFloat));
  if (slope.defined()) log_probabilities.mul_(slope);
  return {sum, (scale != 1 ? log_probabilities.mul_(scale) : log_probabilities).to(x.dtype())};
}

struct Chunked : torch::autograd::Function<Chunked> {
  // hidden: [M, width]; head: [vocabulary, width]; labels: [M].
  static at::Tensor forward(AutogradContext* context, const at::Tensor& hidden,
                            const at::Tensor& head, const at::Tensor& labels, std::int64_t rows,
                            bool records, double cap) {
    const at::DeviceType device = hidden.device().type();
    const at::ScalarType dtype = at::autocast::is_autocast_enabled(device)
                                     ? at::autocast::get_autocast_dtype(device)
                                     : at::kFloat;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const double scale = dtype == at::kHalf ? kFloat16Scale : 1;
    const at::Tensor weight = working_copy({head}, dtype);
    const at::Tensor dhidden =
        records && hidden.requires_grad() ? hidden.new_empty(hidden.sizes()) : at::Tensor();
    at::Tensor dhead;
    at::Tensor sum = hidden.new_zeros({}, at::kFloat);
    for (std::int64_t at = 0; at < hidden.size(0); at += rows) {
      const at::Tensor x = hidden.slice(0, at, at + rows).to(dtype);
      const auto [part, dlogits] =
          score(x, weight, labels.slice(0, at, at + rows), records ? scale : 0, cap);
      sum += part;
      if (!records) continue;
      if (at::Tensor own = dhidden.defined() ? dhidden.slice(0, at, at + rows) : dhidden;
          own.defined()) {
        own.is_cuda() && dtype != at::kFloat ? at::mm_out(own, dlogits, weight, at::kFloat)
                                             : own.copy_(layers::wide_product(dlogits, weight));
      }
      if (!head.requires_grad()) continue;
      if (!dhead.defined()) {
        dhead = layers::wide_product(dlogits.t(), x);
      } else {
        layers::add_product(dhead, dlogits.t(), x);
      }
    }
    context->saved_data["hidden"] = dhidden;
    context->saved_data["head"] = dhead;
    context->saved_data["scale"] = scale;
    context->saved_data["parameter"] = head;
    return sum;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    refuse_second_derivative("next_token", "use cross_entropy on the model's logits");
    Tensors result(6);
    const at::Tensor factor = gradients[0] / context->saved_data["scale"].toDouble();
    for (const auto& [name, place] : {std::pair("hidden", 0), {"head", 1}}) {
      const at::Tensor gradient = std::exchange(context->saved_data[name], {}).toTensor();
      if (!gradient.defined()) continue;
      auto own =
          place == 1 ? claim_gradient({context->saved_data["parameter"].toTensor()}) : std::nullopt;
      if (!own) {
        result[place] = gradient.mul_(factor);
      } else {
        own->adds ? own->tensor.addcmul_(gradient, factor)
                  : at::mul_out(own->tensor, gradient, factor);
      }
    }
    return result;
  }
};

struct NextTokenOptions {
  std::int64_t chunk = kDefaultChunk;

  std::int64_t rows(const at::Tensor& head) const {
    const std::int64_t logits = head.is_cuda() && chunk == kDefaultChunk ? kDefaultGpuChunk : chunk;
    return std::max<std::int64_t>(1, logits / head.size(0));
  }
};

void describe_ports(Spec<NextTokenOptions>& spec) {
  spec.promise(Promise::capturable);
  spec.input("hidden", "[N, T, width]");
  spec.input(
      "head",
      "[vocabulary, width]: the matrix that makes logits of them. A model that caps its logits "
      "gives the cap with it.");
  spec.input("labels", "int64 [N, T]. Token t predicts label t + 1, unless that is -100.");
  spec.example(
      "inputs = { hidden.normal = [2, 3, 4], head = { normal = [5, 4], whole = true }, labels = "
      "[[1, 2, -100], [0, 4, 3]] }");
  spec.option("chunk", &NextTokenOptions::chunk,
              "How many logits exist at a time. On a GPU the default is 32 times as many, which "
              "takes 0.5 GB in bf16.")
      .at_least(1);
}

// Only the tokens that have a label to predict.
struct Labelled {
  at::Tensor places;  // Among the [N * T].
  at::Tensor hidden;
  at::Tensor wanted;
};

Labelled labelled_in(const Fields& in) {
  const at::Tensor hidden = in.tensor("hidden");
  const at::Tensor head = Head(in.at("head")).weight;
  const at::Tensor labels = in.tensor("labels");
  if (hidden.dim() != 3 || head.dim() != 2 || head.size(1) != hidden.size(2) ||
      labels.sizes() != hidden.sizes().slice(0, 2) || labels.is_floating_point()) {
    throw Error("expected hidden [N, T, width], head [vocabulary, width] and whole labels [N, T]");
  }
  const Tensors known = from_host(hidden.device(), [labels, tokens = head.size(0)]() -> Tensors {
    const at::Tensor next =
        at::constant_pad_nd(on_host(labels).slice(1, 1), {0, 1}, kIgnored).flatten().to(at::kLong);
    if (const auto stray = stray_index(next, tokens, kIgnored)) {
      throw Error("the label ", *stray, " is not among the model's ", tokens,
                  " tokens; raise its vocab_size, or use its own tokenizer");
    }
    const at::Tensor found = (next != kIgnored).nonzero().squeeze(1);
    return {found, next.index_select(0, found)};
  });
  return {known[0], hidden.flatten(0, 1).index_select(0, known[0]).to(at::kFloat), known[1]};
}

Terms next_token_terms(const Fields& in, const NextTokenOptions& options) {
  const auto [places, hidden, wanted] = labelled_in(in);
  const auto [head, cap] = Head(in.at("head"));
  const bool records =
      at::GradMode::is_enabled() && (hidden.requires_grad() || head.requires_grad());
  return {Chunked::apply(hidden, head, wanted, options.rows(head), records, cap), places.numel()};
}

struct NextToken final : Loss {
  using Options = NextTokenOptions;

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "Next-token cross-entropy. Logits are computed in chunks, and only where a label counts.");
    describe_ports(spec);
  }

  explicit NextToken(Options options) : options(options) {}
  LossTerms forward(const Fields& in) override { return next_token_terms(in, options); }

  Options options;
};

struct Perplexity final : Metric {
  using Options = NextTokenOptions;

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "The exponential of the mean next-token cross-entropy. It computes the logits again, so "
        "give it on = \"val\".");
    describe_ports(spec);
  }

  explicit Perplexity(Options options) : options(options) {}
  Terms forward(const Fields& in) override { return next_token_terms(in, options); }
  double finish(const at::Tensor& sum, double count) const override {
    return std::exp(Metric::finish(sum, count));
  }

  Options options;
};

struct ExactMatch final : Metric {
  using Options = NextTokenOptions;

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "The share of rows whose every label is the likeliest token: those that greedy generation "
        "gets right.");
    describe_ports(spec);
  }

  explicit ExactMatch(Options options) : options(options) {}

  Terms forward(const Fields& in) override {
    const auto [places, hidden, wanted] = labelled_in(in);
    const at::Tensor head = Head(in.at("head")).weight;
    const at::Tensor labels = in.tensor("labels");
    Tensors guesses;
    for (const at::Tensor& some : hidden.split(options.rows(head)))
      guesses.push_back(at::linear(some, head).argmax(1));
    const auto rows_with = [&](const at::Tensor& marks) {
      return labels.new_zeros({labels.numel()}, at::kBool)
          .index_copy_(0, places, marks)
          .view(labels.sizes())
          .any(1)
          .sum();
    };
    const at::Tensor count = rows_with(at::ones_like(places, at::kBool));
    return {count - rows_with(at::cat(guesses) != wanted), count};
  }

  Options options;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(loss, next_token, trainyard::NextToken)
TRAINYARD_EXPORT(metric, perplexity, trainyard::Perplexity)
TRAINYARD_EXPORT(metric, exact_match, trainyard::ExactMatch)
