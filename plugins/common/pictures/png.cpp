#include <png.h>

#include "codec.hpp"

namespace trainyard::pictures {
namespace {

struct Decoder {
  explicit Decoder(std::string_view bytes) : rest(bytes) {
    if (info == nullptr) throw std::bad_alloc();
    png_set_read_fn(png, this, read);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // All but the pixels'.
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  static void read(png_structp png, png_bytep into, std::size_t size) {
    std::string_view& rest = static_cast<Decoder*>(png_get_io_ptr(png))->rest;
    if (rest.copy(reinterpret_cast<char*>(into), size) < size) throw Error("it is truncated");
    rest.remove_prefix(size);
  }
  // libpng needs this not to return, and frees all that it holds in png_destroy_read_struct.
  [[noreturn]] static void fail(png_structp /*png*/, png_const_charp message) {
    throw Error(message);
  }
  static void ignore(png_structp /*png*/, png_const_charp /*message*/) {}

  std::string_view rest;
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, ignore);
  png_infop info = png_create_info_struct(png);
};

// It walks the chunks itself, since eXIf may follow the pixels and a crop never reaches the end.
Header read_header(std::string_view bytes) {
  Decoder decoder(bytes);
  png_read_info(decoder.png, decoder.info);
  Header header{{png_get_image_height(decoder.png, decoder.info),
                 png_get_image_width(decoder.png, decoder.info)}};
  for (std::size_t at = 8; at + 8 <= bytes.size();) {
    const std::size_t length =
        png_get_uint_32(reinterpret_cast<png_const_bytep>(bytes.data() + at));
    const std::string_view type = bytes.substr(at + 4, 4);
    if (type == "IEND") return header;
    if (type == "eXIf") header.orientation = exif_orientation(bytes.substr(at + 8, length));
    at += length + 12;
  }
  throw Error("it is truncated");
}

at::Tensor decode(std::string_view bytes, const Image::Region& region, std::int64_t /*shrink*/) {
  Decoder decoder(bytes);
  png_structp png = decoder.png;
  png_read_info(png, decoder.info);
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, decoder.info);

  // The row after the region's takes all the others.
  const at::Tensor rows = at::empty({region.height + 1, png_get_image_width(png, decoder.info),
                                     png_get_channels(png, decoder.info)},
                                    at::kByte);
  const std::int64_t bottom = region.top + region.height;
  for (int pass = 1; pass <= passes; ++pass) {
    const std::int64_t end = pass == passes ? bottom : png_get_image_height(png, decoder.info);
    for (std::int64_t y = 0; y < end; ++y) {
      const std::int64_t row = y >= region.top && y < bottom ? y - region.top : region.height;
      png_read_row(png, rows.data_ptr<std::uint8_t>() + row * rows.stride(0), nullptr);
    }
  }
  return rows.narrow(0, 0, region.height).narrow(1, region.left, region.width);
}

}  // namespace

const Codec kPng{read_header, decode};

}  // namespace trainyard::pictures
