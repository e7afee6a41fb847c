// What each file format provides. Coordinates are those of the stored pixels, before any rotation.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::pictures {

struct Header {
  Image::Size size;
  int orientation = 1;
};

/// Both throw Error on a damaged file.
struct Codec {
  Header (*read_header)(std::string_view bytes);
  /// uint8 [H, W, 3], or [H, W, 4] with alpha; its rows may have gaps between them. It may be
  /// smaller than the region by a factor of up to `shrink`.
  at::Tensor (*decode)(std::string_view bytes, const Image::Region& region, std::int64_t shrink);
};

extern const Codec kJpeg;
extern const Codec kPng;
extern const Codec kWebp;

/// 1 to 8 as EXIF numbers them; 1 if the block has none, or makes no sense.
int exif_orientation(std::string_view exif);

}  // namespace trainyard::pictures
