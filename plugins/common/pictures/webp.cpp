#include <webp/decode.h>
#include <webp/demux.h>

#include "codec.hpp"

namespace trainyard::pictures {
namespace {

WebPData data_of(std::string_view bytes) {
  return {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

Header read_header(std::string_view bytes) {
  const WebPData data = data_of(bytes);
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  if (!file) throw Error("it is truncated or damaged");
  if ((WebPDemuxGetI(file.get(), WEBP_FF_FORMAT_FLAGS) & ANIMATION_FLAG) != 0)
    throw Error("it is an animation; save one frame of it");
  Header header{{WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT),
                 WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH)}};
  if (WebPChunkIterator exif; WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif) != 0) {
    header.orientation =
        exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return header;
}

// libwebp scales only after decoding, which would save nothing.
at::Tensor decode(std::string_view bytes, const Image::Region& region, std::int64_t /*shrink*/) {
  const WebPData data = data_of(bytes);
  WebPDecoderConfig config;
  if (WebPInitDecoderConfig(&config) == 0 ||
      WebPGetFeatures(data.bytes, data.size, &config.input) != VP8_STATUS_OK)
    throw Error("its header is damaged");

  // A crop starts at even coordinates, and its edges lack their neighbours' colour.
  const auto start = [](std::int64_t at) {
    return static_cast<int>(std::max<std::int64_t>(0, at - 2) / 2 * 2);
  };
  const auto end = [](std::int64_t at, int size) {
    return std::min(size, static_cast<int>(at + 2));
  };
  WebPDecoderOptions& options = config.options;
  options.use_cropping = 1;
  options.crop_top = start(region.top);
  options.crop_left = start(region.left);
  options.crop_height = end(region.top + region.height, config.input.height) - options.crop_top;
  options.crop_width = end(region.left + region.width, config.input.width) - options.crop_left;

  const bool has_alpha = config.input.has_alpha != 0;
  const at::Tensor rows =
      at::empty({options.crop_height, options.crop_width, has_alpha ? 4 : 3}, at::kByte);
  config.output.colorspace = has_alpha ? MODE_RGBA : MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {rows.data_ptr<std::uint8_t>(), static_cast<int>(rows.stride(0)),
                          rows.nbytes()};
  if (WebPDecode(data.bytes, data.size, &config) != VP8_STATUS_OK)
    throw Error("its pixels are damaged");
  return rows.narrow(0, region.top - options.crop_top, region.height)
      .narrow(1, region.left - options.crop_left, region.width);
}

}  // namespace

const Codec kWebp{read_header, decode};

}  // namespace trainyard::pictures
