#include <numbers>
#include <trainyard/device.hpp>
#include <trainyard/layers/products.hpp>
#include <trainyard/layers/transformer.hpp>

#include "options.hpp"
#include "sampling.hpp"

namespace trainyard::llama {
namespace {

using Caches = std::vector<layers::KeyValues>;

// What `extend` hands back, to be given to its next call.
struct Past final : Queryable {
  static constexpr const char* kInterface = "llama-past/1";
  void* query(std::string_view name) override { return name == kInterface ? this : nullptr; }

  Caches caches;
  at::Tensor real;  // Optional, [N, tokens so far].
  at::Tensor last_position;
};

// [N, 1, T, T]. A token that would see nothing sees itself, or its row would not be finite.
at::Tensor full_mask(const at::Tensor& sees) {
  return (sees | (at::eye(sees.size(2), sees.options()) & ~sees.any(2, true))).unsqueeze(1);
}

at::Tensor causal_mask(const at::Tensor& real) {
  return full_mask(real.unsqueeze(1) & real.new_ones({real.size(1), real.size(1)}).tril());
}

// On a GPU rows without padding are packed too, since their length varies from batch to batch.
bool has_padding_to_skip(const at::Tensor& mask) {
  const at::Tensor real = on_host(mask);
  return real.any().item<bool>() && (mask.is_cuda() || !real.all().item<bool>());
}

class Llama final : public ModuleModel, public Publishable, public Adapters {
 public:
  using Options = llama::Options;
  static void describe(Spec<Options>& spec) {
    llama::describe(spec);
    spec.promise(Promise::capturable);
  }

  Llama(Options options, Context& context)
      : options_(std::move(options)), context_(context), frequencies_(scaled_frequencies()) {
    const auto matrix = [&](Module& parent, const char* name) {
      return adapt(name, parent.register_module(name, std::make_shared<layers::Linear>(
                                                          options_.width, options_.vocab_size,
                                                          false, options_.init_std)))
          ->weight;
    };
    const auto body = register_module("model", std::make_shared<Module>());
    table_ = matrix(*body, "embed_tokens");
    const auto list = body->register_module("layers", std::make_shared<Module>());
    for (std::int64_t i = 0; i < options_.depth; ++i) {
      const auto layer = list->register_module(std::to_string(i), adapt("layer", build_layer()));
      layers_.emplace_back(layer, declare_mixed_block(context, layer->parameters()));
    }
    norm_ = body->register_module(
        "norm", adapt("norm", std::make_shared<layers::Norm>(
                                  options_.width, layers::NormOptions{true, options_.norm_eps})));
    head_ = options_.tied ? table_ : matrix(*this, "lm_head");
  }

  void* query(std::string_view name) override {
    if (name == Adapters::kInterface && options_.lora) return static_cast<Adapters*>(this);
    return name == Publishable::kInterface ? static_cast<Publishable*>(this) : nullptr;
  }
  void use_adapters(bool use) override {
    for (const auto& entry : adapted_) entry.second->use_lora(use);
  }
  NamedTensors weights() override { return layers::renamed(ModuleModel::weights(), renaming()); }

  Fields forward(const Fields& in) override {
    if (in.find("lookup") != nullptr) return embed(in);
    at::Tensor x = embeddings_in(in);
    at::Tensor positions = positions_in(in, x);
    layers::Sequence sequence{.causal = true};
    if (const at::Tensor mask = mask_in(in, x); mask.defined() && mask.dim() == 3) {
      sequence.mask = full_mask(mask);
    } else if (mask.defined() && has_padding_to_skip(mask)) {
      x = sequence.packing.emplace(mask).pack(x);
      positions = sequence.packing->pack(positions);
    }
    if (auto* counter = context_.as<TokenCounter>()) counter->add_tokens(x.size(0) * x.size(1));
    x = run_layers(x, positions, sequence, nullptr);
    if (sequence.packing) x = sequence.packing->unpack(x);
    Fields out{{"hidden", x}, {"head", head_}};
    if (options_.logits) out.set("logits", at::linear(x, layers::low_precision(head_)));
    return out;
  }

  Fields call(const std::string& method, const Fields& in) override {
    if (method == "embed") return embed(in);
    if (method == "generate") return generate(in);
    const Field* given = in.find("past");
    const Past* before = given != nullptr ? given->object().as<Past>() : nullptr;
    const auto past =
        before != nullptr ? std::make_shared<Past>(*before) : std::make_shared<Past>();
    return {{"hidden", extend(in, *past)}, {"past", Field(past)}};
  }

  NamedTensors published_tensors() override {
    NamedTensors tensors = ModuleModel::weights();
    std::erase_if(
        tensors, [](const auto& entry) { return entry.first.find(".lora_") != std::string::npos; });
    for (auto& [name, tensor] : tensors) {
      if (const auto found = adapted_.find(tensor.unsafeGetTensorImpl()); found != adapted_.end())
        tensor = found->second->merged_weight();
    }
    return layers::renamed(tensors, renaming());
  }

  std::vector<std::pair<std::string, std::string>> published_files() override {
    return {{"config.json", to_json(config_of(options_), 2) + "\n"}};
  }

 private:
  Fields embed(const Fields& in) const {
    if (in.size() > 1) throw Error("it only embeds ids here; connect no other port beside them");
    return {{"embeddings",
             embeddings_in({{"ids", in.at(in.find("lookup") != nullptr ? "lookup" : "ids")}})}};
  }

  // The last token's hidden state, [N, width].
  at::Tensor extend(const Fields& in, Past& past) {
    const at::Tensor x = embeddings_in(in);
    layers::Sequence sequence;
    at::Tensor positions;
    if (past.caches.empty()) {
      past.caches.resize(layers_.size());
      past.real = mask_in(in, x);
      if (x.size(1) == 0 || (past.real.defined() && past.real.dim() != 2))
        throw Error("it needs at least one token, and takes only a mask of [N, T]");
      positions = positions_in(in, x);
      sequence = {.mask = past.real.defined() ? causal_mask(past.real) : at::Tensor(),
                  .causal = true};
    } else {
      if (x.size(1) != 1) throw Error("after its first call, it takes one token at a time");
      positions = past.last_position + 1;
      if (past.real.defined()) {
        past.real = at::constant_pad_nd(past.real, {0, 1}, 1);
        sequence.mask = past.real.unsqueeze(1).unsqueeze(1);
      }
    }
    past.last_position = positions.slice(1, -1);
    return run_layers(x, positions, sequence, &past.caches).select(1, -1);
  }

  Fields generate(Fields in) {
    const std::int64_t rows = embeddings_in(in).size(0);
    const at::Tensor stop =
        in.find("stop") != nullptr ? in.tensor("stop").cpu() : at::empty({0}, at::kLong);
    Past past;
    Sampler sampler(in);
    Tensors columns{at::empty({rows, 0}, at::kLong)};
    at::Tensor stopped = at::zeros({rows, 1}, at::kBool);
    for (auto left = std::llround(setting(in, "max_tokens", 64));
         left > 0 && !stopped.all().item<bool>(); --left) {
      const at::Tensor next =
          sampler.pick(at::linear(extend(in, past), layers::low_precision(head_))).unsqueeze(1);
      columns.push_back(next.masked_fill(stopped, -1));
      stopped |= at::isin(next, stop);
      in = {{"ids", next}};
    }
    return {{"ids", at::cat(columns, 1)}};
  }

  at::Tensor scaled_frequencies() const {
    at::Tensor plain =
        layers::frequencies(options_.head_size(), options_.rope_theta, context_.device());
    const auto& scaling = options_.rope_scaling;
    if (!scaling) return plain;
    const at::Tensor turns =
        plain * scaling->original_max_position_embeddings / (2 * std::numbers::pi);
    return at::lerp(plain / scaling->factor, plain,
                    ((turns - scaling->low_freq_factor) /
                     (scaling->high_freq_factor - scaling->low_freq_factor))
                        .clamp(0, 1));
  }

  std::shared_ptr<layers::TransformerLayer> build_layer() const {
    const Options& o = options_;
    const layers::AttentionOptions attention{.width = o.width,
                                             .heads = o.heads,
                                             .key_heads = o.kv_heads.value_or(o.heads),
                                             .head_width = o.head_size(),
                                             .bias = o.attention_bias,
                                             .output_bias = o.attention_bias,
                                             .dropout = o.attention_dropout,
                                             .spread = o.init_std};
    const layers::MlpOptions mlp{.width = o.width,
                                 .hidden = o.mlp_size(),
                                 .activation = o.activation,
                                 .gated = true,
                                 .bias = o.mlp_bias,
                                 .spread = o.init_std};
    return std::make_shared<layers::TransformerLayer>(
        std::make_shared<layers::Attention>(attention),
        layers::TransformerLayerOptions{.norm = {true, o.norm_eps}, .mlp = mlp});
  }

  // With LoRA: freezes a part, and gives adapters to the targets in it.
  template <class Part>
  std::shared_ptr<Part> adapt(const std::string& name, std::shared_ptr<Part> part) {
    if (!options_.lora) return part;
    for (const at::Tensor& parameter : part->parameters()) parameter.set_requires_grad(false);
    for (const auto& item : part->named_modules(name)) {
      const std::string published =
          layers::renamed({{item.key() + ".", {}}}, renaming()).front().first;
      if (std::ranges::none_of(options_.lora->targets, [&](const std::string& target) {
            return published.ends_with("." + target + ".");
          }))
        continue;
      auto* linear = item.value()->template as<layers::Linear>();
      linear->add_lora(*options_.lora);
      adapted_[linear->weight.unsafeGetTensorImpl()] = linear;
    }
    return part;
  }

  at::Tensor embeddings_in(const Fields& in) const {
    if ((in.find("ids") != nullptr) == (in.find("embeddings") != nullptr))
      throw Error("connect either `ids` or `embeddings`");
    if (in.find("embeddings") != nullptr) {
      const at::Tensor x = in.tensor("embeddings");
      if (x.dim() != 3 || x.size(2) != options_.width)
        throw Error("expected embeddings of [N, T, ", options_.width, "]");
      return x.to(context_.device(), at::kFloat);
    }
    const at::Tensor ids = in.tensor("ids");
    if (ids.dim() != 2 || ids.is_floating_point()) throw Error("expected whole ids of [N, T]");
    if (stray_index(ids, options_.vocab_size)) {
      throw Error("the ids reach from ", ids.min().item(), " to ", ids.max().item(),
                  ", but vocab_size is ", options_.vocab_size,
                  "; raise it, with `grow` on its weights, or use the model's own tokenizer");
    }
    return layers::embedding(table_, upload(ids, context_.device()).to(at::kLong),
                             options_.pad_id.value_or(-1))
        .to(at::kFloat);
  }

  static at::Tensor positions_in(const Fields& in, const at::Tensor& x) {
    if (in.find("positions") == nullptr)
      return at::arange(x.size(1), x.device()).expand({x.size(0), -1});
    if (in.tensor("positions").sizes() != x.sizes().slice(0, 2))
      throw Error("expected positions of ", x.sizes().slice(0, 2));
    return in.tensor("positions").to(x.device());
  }

  static at::Tensor mask_in(const Fields& in, const at::Tensor& x) {
    if (in.find("mask") == nullptr) return {};
    const at::Tensor mask = in.tensor("mask");
    const std::array full{x.size(0), x.size(1), x.size(1)};
    if (mask.is_floating_point() ||
        (mask.sizes() != at::IntArrayRef(full) && mask.sizes() != x.sizes().slice(0, 2))) {
      throw Error("expected a mask of bools or whole numbers, of ", x.sizes().slice(0, 2), " or ",
                  at::IntArrayRef(full));
    }
    const at::Tensor known = host_copy(mask);
    return mask.scalar_type() == at::kBool || !known.defined()
               ? upload(mask, x.device()).to(at::kBool)
               : upload(known.to(at::kBool), x.device());
  }

  at::Tensor run_layers(const at::Tensor& x, const at::Tensor& positions, layers::Sequence sequence,
                        Caches* caches) {
    sequence.rotary.emplace(positions, frequencies_, layers::Rotary::Pairs::halves);
    Tensors stream{x};
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      if (caches != nullptr) sequence.cache = &(*caches)[i];
      stream = context_.block(layers_[i].second, stream,
                              [layer = layers_[i].first, sequence](const Tensors& inputs) {
                                return layer->advance(inputs, sequence);
                              });
    }
    return norm_->after(layers::TransformerLayer::residual_of(stream), false).y;
  }

  Options options_;
  Context& context_;
  at::Tensor frequencies_;
  at::Tensor table_;
  std::vector<std::pair<std::shared_ptr<layers::TransformerLayer>, Block>> layers_;
  std::shared_ptr<layers::Norm> norm_;
  at::Tensor head_;
  std::map<const void*, layers::Linear*> adapted_;  // By their weights.
};

}  // namespace
}  // namespace trainyard::llama

TRAINYARD_EXPORT(model, llama, trainyard::llama::Llama)
