// The network behind causal_lm and llama.
#pragma once

#include <trainyard/layers/generation.hpp>

#include "options.hpp"

namespace trainyard::decoder {

class Decoder : public families::Model {
 public:
  /// `is_released` is for `llama`, whose pipelines must give what they always gave.
  Decoder(Options options, Context& context, bool is_released = false);
  static Configured read_source(const Value& given, ModelSource& source, bool is_released = false);

  Fields forward(const Fields& in) override;
  Fields call(const std::string& method, const Fields& in) override;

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
  Stacked run(at::Tensor x, at::Tensor positions, const layers::Sequence& sequence,
              layers::Past* past = nullptr);
  at::Tensor logits_of(const at::Tensor& hidden) const;
  std::optional<std::int64_t> long_limit() const;

  Options options_;
  std::optional<Frequencies> frequencies_;
  std::optional<Frequencies> window_frequencies_;
  at::Tensor table_;
  at::Tensor position_table_;
  std::shared_ptr<layers::Norm> norm_;
  at::Tensor head_;
};

}  // namespace trainyard::decoder
