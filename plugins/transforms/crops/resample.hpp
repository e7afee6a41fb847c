#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard {

/// A picture of [C, H, W] at another size, antialiased as by Pillow. Of other types than uint8 it
/// gives float32.
at::Tensor resample(const at::Tensor& picture, Image::Size size, bool bicubic);

/// The same from the pixel that is nearest to each new one's centre. It keeps the type.
at::Tensor pick_nearest(const at::Tensor& picture, Image::Size size);

}  // namespace trainyard
