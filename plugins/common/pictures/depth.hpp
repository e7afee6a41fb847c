// From the values that a file stores to the channels and the type that a dataset asks for.
#pragma once

#include "picture.hpp"

namespace trainyard::pictures {

/// From uint8 [H, W, 3 or 4] to 1 or 3 channels. The roundings are Pillow's.
at::Tensor recoloured(const at::Tensor& pixels, const Decoding& decoding);
/// [H, W, channels], as uint8 or, with `full_depth`, as float32.
at::Tensor converted(Raster raster, const Decoding& decoding);

}  // namespace trainyard::pictures
