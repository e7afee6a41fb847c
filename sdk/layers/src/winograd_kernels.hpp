// The transforms of Winograd's F(4 x 4, 3 x 3) convolution (Lavin and Gray, 2015), on one tile.
#pragma once

#include <array>
#include <cstdint>

namespace trainyard::layers::kernels {

/// A square of up to 6 x 6 pixels, row by row, each a vector of channels. A null pixel reads as
/// zeros, and is not written.
using Tile = std::array<float*, 36>;

/// Each is a linear map between a tile of this many pixels a side and its 6 x 6 coefficients.
enum class TileKind : std::uint8_t { filter = 3, output = 4, input = 6 };

void expand_tile(TileKind kind, const Tile& pixels, const Tile& coefficients,
                 std::int64_t channels);
/// The transposed map. Since input tiles overlap, it adds to their pixels.
void reduce_tile(TileKind kind, const Tile& pixels, const Tile& coefficients,
                 std::int64_t channels);

}  // namespace trainyard::layers::kernels
