#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard {

/// The port `image`, which must have been normalised.
inline at::Tensor floating_pictures(const Fields& in) {
  at::Tensor image = in.tensor("image");
  if (image.is_floating_point()) return image;
  throw Error("expected floating-point input, got ", dtype_name(image.scalar_type()),
              "; add the transform `normalize`");
}

}  // namespace trainyard
