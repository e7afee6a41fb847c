#pragma once

namespace trainyard::pictures {

/// The grey of a colour by ITU-R 601, rounded as Pillow does.
constexpr int luma(int red, int green, int blue) {
  return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}

}  // namespace trainyard::pictures
