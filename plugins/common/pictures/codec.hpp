// What each file format provides. Coordinates are those of the stored pixels, before any rotation.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::pictures {

struct Header {
  Image::Size size;
  int orientation = 1;
  /// Whether its samples are other than unsigned numbers of up to 8 bits.
  bool is_deep = false;
  std::int64_t frames = 1;
};

/// A whole image, with the values that its file stores.
struct Raster {
  /// [H, W, C]: uint8, or else float32.
  at::Tensor samples;
  /// The value of full brightness.
  double white = 255;
  /// Whether the last channel is transparency.
  bool has_alpha = false;
  /// uint8 [256, 4], if the samples are positions in it.
  at::Tensor palette;
};

/// Each function throws Error on a damaged file. A format has at least one of the last two.
struct Codec {
  Header (*read_header)(std::string_view bytes);
  /// uint8 [H, W, 3], or [H, W, 4] with alpha; its rows may have gaps between them. It may be
  /// smaller than the region by a factor of up to `shrink`.
  at::Tensor (*decode)(std::string_view bytes, const Image::Region& region, std::int64_t shrink);
  Raster (*decode_raster)(std::string_view bytes) = nullptr;
};

extern const Codec kBmp;
extern const Codec kGif;
extern const Codec kJpeg;
extern const Codec kPng;
extern const Codec kTiff;
extern const Codec kWebp;

/// 1 to 8 as EXIF numbers them; 1 if the block has none, or makes no sense.
int exif_orientation(std::string_view exif);

}  // namespace trainyard::pictures
