// Windows bitmaps: a header, perhaps a palette or masks of bits, and rows from the bottom up.
#include <bit>

#include "codec.hpp"

namespace trainyard::pictures {
namespace {

enum Compression : std::uint8_t {
  kPlain = 0,
  kRuns8 = 1,
  kRuns4 = 2,
  kMasks = 3,
  kMasksWithAlpha = 6
};

struct Bitmap {
  explicit Bitmap(std::string_view file) : bytes(file), header_size(number(14, 4)) {
    const bool is_old = header_size == 12;
    width = is_old ? number(18, 2) : static_cast<std::int32_t>(number(18, 4));
    height = is_old ? number(20, 2) : static_cast<std::int32_t>(number(22, 4));
    bits = number(is_old ? 24 : 28, 2);
    compression = is_old ? 0 : number(30, 4);
    if (width < 1 || height == 0 || bits > 32 ||
        (!std::has_single_bit(static_cast<unsigned>(bits)) && bits != 24))
      throw Error("its header is damaged");
    if (compression > kMasks && compression != kMasksWithAlpha)
      throw Error("it holds a JPEG or PNG image, or has an unusual compression; save it as PNG");
  }

  std::int64_t number(std::size_t at, std::size_t size) const {
    std::uint32_t value = 0;
    if (at + size > bytes.size()) throw Error("it is truncated");
    std::memcpy(&value, &bytes[at], size);
    return value;
  }

  // Where the stored row `y` starts.
  std::size_t row(std::int64_t y) const {
    return number(10, 4) + y * ((width * bits + 31) / 32 * 4);
  }

  std::string_view bytes;
  std::int64_t header_size, width = 0, height = 0, bits = 0, compression = 0;
};

at::Tensor palette_of(const Bitmap& bitmap) {
  const std::int64_t step = bitmap.header_size == 12 ? 3 : 4, first = 14 + bitmap.header_size;
  at::Tensor palette = at::zeros({256, 4}, at::kByte);
  auto* to = palette.data_ptr<std::uint8_t>();
  for (std::int64_t i = 0; i < 256 && first + (i + 1) * step <= bitmap.number(10, 4); ++i) {
    for (const int channel : {2, 1, 0}) *to++ = bitmap.number(first + i * step + channel, 1);
    *to++ = 255;
  }
  return palette;
}

// Pairs of a count and a value. A count of 0 ends the row or the image, jumps, or starts literals.
void read_runs(const Bitmap& bitmap, std::uint8_t* indices) {
  std::size_t at = bitmap.row(0);
  std::int64_t x = 0, y = 0;
  const auto put = [&](std::int64_t byte, std::int64_t i) {
    if (x < bitmap.width)
      indices[y * bitmap.width + x] = bitmap.compression == kRuns8 ? byte
                                      : i % 2 == 0                 ? byte >> 4
                                                                   : byte & 15;
    ++x;
  };
  while (y < std::abs(bitmap.height)) {
    const std::int64_t count = bitmap.number(at, 1), value = bitmap.number(at + 1, 1);
    at += 2;
    for (std::int64_t i = 0; i < count; ++i) put(value, i);
    if (count > 0) continue;
    if (value == 1) return;
    if (value == 0) {
      x = 0, ++y;
    } else if (value == 2) {
      x += bitmap.number(at, 1), y += bitmap.number(at + 1, 1), at += 2;
    } else {
      const std::int64_t per_byte = bitmap.compression == kRuns8 ? 1 : 2;
      for (std::int64_t i = 0; i < value; ++i) put(bitmap.number(at + i / per_byte, 1), i);
      at += ((value + per_byte - 1) / per_byte + 1) / 2 * 2;
    }
  }
}

at::Tensor read_indices(const Bitmap& bitmap) {
  at::Tensor indices = at::zeros({std::abs(bitmap.height), bitmap.width, 1}, at::kByte);
  auto* to = indices.data_ptr<std::uint8_t>();
  if (bitmap.compression != kPlain) return read_runs(bitmap, to), indices;
  for (std::int64_t y = 0; y < indices.size(0); ++y) {
    const std::size_t row = bitmap.row(y);
    for (std::int64_t bit = 0; bit < bitmap.width * bitmap.bits; bit += bitmap.bits)
      *to++ =
          bitmap.number(row + bit / 8, 1) >> (8 - bitmap.bits - bit % 8) & ((1 << bitmap.bits) - 1);
  }
  return indices;
}

at::Tensor read_colors(const Bitmap& bitmap) {
  std::vector<std::uint32_t> masks{0xff0000, 0xff00, 0xff};
  if (bitmap.bits == 16) masks = {0x7c00, 0x3e0, 0x1f};
  if (bitmap.compression != kPlain) {
    masks.resize(bitmap.header_size >= 56 || bitmap.compression == kMasksWithAlpha ? 4 : 3);
    for (std::size_t i = 0; i < masks.size(); ++i) masks[i] = bitmap.number(54 + 4 * i, 4);
    if (masks.back() == 0) masks.pop_back();
    if (masks.size() < 3 || std::ranges::count(masks, 0) > 0) throw Error("its header is damaged");
  }
  at::Tensor pixels =
      at::empty({std::abs(bitmap.height), bitmap.width, std::ssize(masks)}, at::kByte);
  auto* to = pixels.data_ptr<std::uint8_t>();
  for (std::int64_t y = 0; y < pixels.size(0); ++y) {
    const std::size_t row = bitmap.row(y);
    for (std::int64_t x = 0; x < bitmap.width; ++x) {
      const std::int64_t pixel = bitmap.number(row + x * bitmap.bits / 8, bitmap.bits / 8);
      for (const std::uint32_t mask : masks) *to++ = (pixel & mask) * 255 / mask;
    }
  }
  return pixels;
}

Header read_header(std::string_view bytes) {
  const Bitmap bitmap(bytes);
  return {{std::abs(bitmap.height), bitmap.width}};
}

Raster decode_raster(std::string_view bytes) {
  const Bitmap bitmap(bytes);
  const at::Tensor samples = bitmap.bits <= 8 ? read_indices(bitmap) : read_colors(bitmap);
  return {.samples = bitmap.height > 0 ? samples.flip(0) : samples,
          .has_alpha = samples.size(2) == 4,
          .palette = bitmap.bits <= 8 ? palette_of(bitmap) : at::Tensor()};
}

}  // namespace

const Codec kBmp{read_header, nullptr, decode_raster};

}  // namespace trainyard::pictures
