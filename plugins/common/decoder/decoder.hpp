// The network behind causal_lm and llama.
#pragma once

#include <trainyard/layers/generation.hpp>
#include <trainyard/layers/tokens.hpp>

#include "options.hpp"
#include "peft.hpp"

namespace trainyard::decoder {

class Decoder : public families::Model, public Talker {
 public:
  /// `is_released` is for `llama`, whose pipelines must give what they always gave.
  Decoder(Options options, Context& context, bool is_released = false);
  static Configured read_source(const Value& given, ModelSource& source, bool is_released = false);

  Fields forward(const Fields& in) override;
  Fields call(const std::string& method, const Fields& in) override;

  void* query(std::string_view name) override;
  std::vector<Update> updates_from(const families::Names& names, const ReadBeside& read) override;
  void export_to(Folder& folder, const Request& request) override;
  void talk(const Session& session) override;
  Bytes footprint(const Pass& pass) const override;

 private:
  void add_files(Folder& folder, const Request& request, const families::Family& family,
                 Value& config) override;

  std::shared_ptr<layers::TransformerLayer> build_layer(std::int64_t number) const;
  at::Tensor embeddings_in(const Fields& in) const;
  at::Tensor positions_in(const Fields& in, const at::Tensor& x, const at::Tensor& mask) const;
  Fields embed(const Fields& in) const;
  /// The last token's hidden state, [N, width].
  at::Tensor extend(const Fields& in, layers::Past& past);
  /// From [N, T, width] to the same after the last norm. The sequence says whether to pack.
  /// `last` is for Frequencies::at; by default each row's last position.
  Stacked run(at::Tensor x, at::Tensor positions, const layers::Sequence& sequence,
              layers::Past* past = nullptr, at::Tensor last = {});
  layers::Head head() const;
  PeftModel for_peft();
  std::optional<std::int64_t> long_limit() const;

  Options options_;
  std::optional<Frequencies> frequencies_;
  std::optional<Frequencies> window_frequencies_;
  std::shared_ptr<layers::Linear> table_;
  at::Tensor position_table_;
  std::shared_ptr<layers::Norm> norm_;
  std::shared_ptr<layers::Linear> head_;
  layers::SplitVocabulary split_;
  /// With lora_tokens: their ids, and for each token 1 + its place among them, or else 0.
  at::Tensor new_ids_;
  at::Tensor new_places_;
};

}  // namespace trainyard::decoder
