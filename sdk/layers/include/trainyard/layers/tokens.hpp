// Checked inputs for models that read tokens.
#pragma once

#include <trainyard/fields.hpp>

namespace trainyard::layers {

/// float32 [N, T, width]: the rows of `table` for whole `ids` of [N, T], which may be on the CPU.
/// Looking `padding` up gives its row no gradient.
at::Tensor embed_tokens(const at::Tensor& table, const at::Tensor& ids, std::int64_t padding = -1);

/// The field `mask` as bools on the device of x, which is [N, T, ...]. It is [N, T] or [N, T, T],
/// or undefined if there is no such field.
at::Tensor mask_in(const Fields& in, const at::Tensor& x);

/// [N, 1, T, T] from [N, T, T]. A token that would see nothing sees itself, which keeps it finite.
at::Tensor full_mask(const at::Tensor& sees);

/// int64 [N, T]: each real token's number within its row, wherever the padding is.
at::Tensor positions_among(const at::Tensor& real);

/// Throws if a row of x has more tokens than `limit` positions. `real` is optional.
void check_length(const at::Tensor& x, const at::Tensor& real, std::int64_t limit);

}  // namespace trainyard::layers
