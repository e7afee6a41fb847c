// EXIF is a TIFF file: a byte order, the offset of a directory, and there a count of 12-byte
// entries.
#include "codec.hpp"

namespace trainyard::pictures {

int exif_orientation(std::string_view exif) {
  constexpr std::size_t kOrientationTag = 0x112;
  constexpr std::size_t kLong = 4;
  if (exif.starts_with(std::string_view("Exif\0\0", 6))) exif.remove_prefix(6);
  const bool little_endian = exif.starts_with("II");
  if (!little_endian && !exif.starts_with("MM")) return 1;
  const auto number = [&](std::size_t at, std::size_t width) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < width && at + width <= exif.size(); ++i) {
      value =
          value << 8 | static_cast<std::uint8_t>(exif[at + (little_endian ? width - 1 - i : i)]);
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0, count = number(directory, 2); i < count; ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::size_t orientation = number(entry + 8, number(entry + 2, 2) == kLong ? 4 : 2);
    return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
  }
  return 1;
}

}  // namespace trainyard::pictures
