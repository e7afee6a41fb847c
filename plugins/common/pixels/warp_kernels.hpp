#pragma once

#include <array>
#include <cstdint>

namespace trainyard::kernels {

/// Output (x, y) comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), with pixels' centres
/// at halves.
using Affine = std::array<double, 6>;

/// One channel of [height, width]. What comes from outside it is `fill`. `to` may be `from`.
void warp(const std::uint8_t* from, std::int64_t height, std::int64_t width, const Affine& m,
          bool bicubic, std::uint8_t fill, std::uint8_t* to);

}  // namespace trainyard::kernels
