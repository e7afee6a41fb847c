#include "trainyard/layers/tokens.hpp"

#include <ATen/ATen.h>

#include <trainyard/device.hpp>
#include <trainyard/error.hpp>

#include "trainyard/layers/products.hpp"

namespace trainyard::layers {

namespace {

struct SplitField final : Queryable {
  static constexpr const char* kInterface = "split-vocabulary/1";
  explicit SplitField(SplitVocabulary split) : split(split) {}
  void* query(std::string_view name) override { return name == kInterface ? this : nullptr; }

  SplitVocabulary split;
};

}  // namespace

at::Tensor embed_tokens(const at::Tensor& table, const at::Tensor& ids, std::int64_t padding,
                        const SplitVocabulary& split) {
  if (ids.dim() != 2 || ids.is_floating_point()) throw Error("expected whole ids of [N, T]");
  const std::int64_t rows = table.size(0), size = split.axis != nullptr ? split.size : rows;
  if (stray_index(ids, size)) {
    throw Error(
        "the ids reach from ", ids.min().item(), " to ", ids.max().item(), ", but vocab_size is ",
        size,
        "; raise it, with `grow` on its weights, or use the model's own tokenizer, and give "
        "`added_tokens` to the model");
  }
  const at::Tensor all = upload(ids, table.device()).to(at::kLong);
  if (split.axis == nullptr) return layers::embedding(table, all, padding).to(at::kFloat);

  if (!ids.is_cpu()) at::_assert_async(((all >= 0) & (all < size)).all(), "an id is out of range");
  const std::int64_t first = rows * split.axis->rank();
  const at::Tensor own = all - first, nearest = own.clamp(0, rows - 1);
  const bool has_padding = padding >= first && padding < first + rows;
  const at::Tensor x = layers::embedding(table, nearest, has_padding ? padding - first : -1);
  return leave_split(split.axis, x.to(at::kFloat).masked_fill((own != nearest).unsqueeze(2), 0));
}

at::Tensor mask_in(const Fields& in, const at::Tensor& x) {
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

at::Tensor full_mask(const at::Tensor& sees) {
  return (sees | (at::eye(sees.size(2), sees.options()) & ~sees.any(2, true))).unsqueeze(1);
}

at::Tensor positions_among(const at::Tensor& real) { return (real.cumsum(1) - 1).clamp_min(0); }

at::Tensor positions_within(const at::Tensor& segments) {
  const at::Tensor known = on_host(segments), places = at::arange(known.size(1));
  const at::Tensor begins = known != at::constant_pad_nd(known, {1, -1});
  return (places - std::get<0>((places * begins).cummax(1))) * (known != 0);
}

Head Head::of(const Field& field) {
  const auto* nested = field.is_object() ? field.object().as<NestedFields>() : nullptr;
  if (nested == nullptr) return {field.tensor()};
  const Fields& parts = nested->fields;
  Head head{parts.tensor("weight"), parts.tensor("cap").item<double>()};
  if (parts.find("rows") != nullptr)
    head.rows = parts.tensor("rows"), head.changes = parts.tensor("changes");
  if (const Field* split = parts.find("split"))
    head.split = split->object().as<SplitField>()->split;
  return head;
}

Field Head::field() const {
  if (cap == 0 && !changes.defined() && split.axis == nullptr) return weight;
  Fields parts{{"weight", weight}, {"cap", at::scalar_tensor(cap, at::kDouble)}};
  if (changes.defined()) parts.set("rows", rows), parts.set("changes", changes);
  if (split.axis != nullptr) parts.set("split", Field(std::make_shared<SplitField>(split)));
  return {std::make_shared<NestedFields>(std::move(parts))};
}

at::Tensor Head::joined(const at::Tensor& own) const {
  return split.axis == nullptr
             ? own
             : gather_split(split.axis, own).narrow(-1, 0, split.size).contiguous();
}

at::Tensor Head::logits(const at::Tensor& hidden) const {
  at::Tensor all = [&] {
    const at::Tensor x = enter_split(split.axis, hidden);
    const Bf16Products products(Bf16Products::suit(x) && Bf16Products::suit(weight));
    return joined(x.is_cpu() ? layers::linear(x, weight) : at::linear(x, low_precision(weight)));
  }();
  if (changes.defined()) all = all.index_add(-1, rows, at::linear(hidden, changes).to(all.dtype()));
  return cap > 0 ? (all / cap).tanh() * cap : all;
}

void check_length(const at::Tensor& x, const at::Tensor& real, std::int64_t limit) {
  if (x.size(1) <= limit) return;
  const std::int64_t longest =
      real.defined() ? on_host(real).sum(1).max().item<std::int64_t>() : x.size(1);
  if (longest <= limit) return;
  throw Error("a row has ", longest, " tokens, but the model has learned only ", limit,
              " positions; set `max_length` where the text is tokenized");
}

}  // namespace trainyard::layers
