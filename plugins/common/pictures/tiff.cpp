#include "codec.hpp"
#include "tiff_source.hpp"

namespace trainyard::pictures {
namespace {

using I = std::int64_t;

// Samples of 1, 2, 4 or 12 bits, say, whose rows each start at a byte.
at::Tensor unpacked(const at::Tensor& bytes, I rows, I count, int bits) {
  at::Tensor samples = at::zeros({rows, count}, at::kInt);
  auto* to = samples.data_ptr<std::int32_t>();
  for (I row = 0; row < rows; ++row) {
    const std::uint8_t* from =
        bytes.const_data_ptr<std::uint8_t>() + row * ((count * bits + 7) / 8);
    for (I bit = 0; bit < count * bits; ++bit) {
      std::int32_t& sample = to[row * count + bit / bits];
      sample = sample << 1 | (from[bit / 8] >> (7 - bit % 8) & 1);
    }
  }
  return samples;
}

class File {
 public:
  explicit File(std::string_view bytes)
      : source_{at::from_blob(const_cast<char*>(bytes.data()), {std::ssize(bytes)}, at::kByte)},
        file_(source_.open("it"), TIFFClose) {
    need(file_ != nullptr);
    // Previews and the levels of a pyramid are no pages.
    const Image::Size first = size();
    do {
      const bool is_page = (field<std::uint32_t>(TIFFTAG_SUBFILETYPE) &
                            (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0;
      if (pages_.empty() ||
          (is_page && size().height == first.height && size().width == first.width))
        pages_.push_back(TIFFCurrentDirectory(file_.get()));
    } while (TIFFReadDirectory(file_.get()) != 0);
    need(source_.complaint.empty() && TIFFSetDirectory(file_.get(), 0) != 0);
  }

  Header header() const {
    const int orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    return {size(), orientation >= 1 && orientation <= 8 ? orientation : 1,
            bits() > 8 || format() != SAMPLEFORMAT_UINT, has_planes() ? 1 : std::ssize(pages_)};
  }

  Raster raster() {
    const int colors = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
    if (colors > PHOTOMETRIC_PALETTE) return converted();
    const bool is_deep = header().is_deep;
    Raster raster{.white = format() == SAMPLEFORMAT_IEEEFP
                               ? 1
                               : std::exp2(bits() - (format() == SAMPLEFORMAT_INT ? 1 : 0)) - 1};
    std::uint16_t extras = 0;
    const std::uint16_t* meanings = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &extras, &meanings);
    raster.has_alpha = extras == 1 && meanings[0] != EXTRASAMPLE_UNSPECIFIED;
    const bool is_premultiplied = raster.has_alpha && meanings[0] == EXTRASAMPLE_ASSOCALPHA;
    if (colors == PHOTOMETRIC_PALETTE) raster.palette = palette();
    Tensors planes;
    for (const tdir_t page : has_planes() ? pages_ : std::vector<tdir_t>{0}) {
      need(TIFFSetDirectory(file_.get(), page) != 0);
      planes.push_back(read_page(is_deep ? at::kFloat : at::kByte));
    }
    raster.samples = planes.size() == 1 ? planes[0] : at::cat(planes, 2);
    const at::Tensor values =
        raster.samples.slice(2, 0, raster.samples.size(2) - (raster.has_alpha ? 1 : 0));
    if (colors == PHOTOMETRIC_MINISWHITE) values.copy_(raster.white - values.to(at::kFloat));
    if (is_premultiplied)
      values.copy_((values * raster.white / raster.samples.slice(2, -1))
                       .nan_to_num(0, 0, 0)
                       .clamp_max(raster.white));
    return raster;
  }

 private:
  void need(bool holds) const {
    if (!holds)
      throw Error("it is truncated or damaged",
                  source_.complaint.empty() ? "" : " (" + source_.complaint + ")");
  }

  template <class T>
  T field(std::uint32_t tag, T value = 0) const {
    TIFFGetFieldDefaulted(file_.get(), tag, &value);
    return value;
  }
  Image::Size size() const {
    return {field<std::uint32_t>(TIFFTAG_IMAGELENGTH), field<std::uint32_t>(TIFFTAG_IMAGEWIDTH)};
  }
  int bits() const { return field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE); }
  int bands() const { return field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL); }
  int format() const {
    const int given = field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    return given == SAMPLEFORMAT_VOID ? SAMPLEFORMAT_UINT : given;
  }
  // Microscopes and tifffile write each channel as a page.
  bool has_planes() const {
    return bands() == 1 && field<std::uint16_t>(TIFFTAG_PHOTOMETRIC) != PHOTOMETRIC_PALETTE;
  }

  at::Tensor palette() const {
    std::array<std::uint16_t*, 3> ramps{};
    if (bits() > 8 || bands() != 1 || format() != SAMPLEFORMAT_UINT)
      throw Error("its palette has more than 256 colours");
    need(TIFFGetField(file_.get(), TIFFTAG_COLORMAP, ramps.data(), &ramps[1], &ramps[2]) != 0);
    at::Tensor all = at::full({256, 4}, 255, at::kByte);
    for (int i = 0; i < 3 << bits(); ++i)
      all.data_ptr<std::uint8_t>()[i / 3 * 4 + i % 3] = ramps[i % 3][i / 3] >> 8;
    return all;
  }

  // YCbCr, CMYK and Lab, through libtiff's conversion to 8-bit RGB.
  Raster converted() {
    const auto [height, width] = size();
    const at::Tensor pixels = at::empty({height, width, 4}, at::kByte);
    need(TIFFReadRGBAImageOriented(file_.get(), width, height,
                                   static_cast<std::uint32_t*>(pixels.data_ptr()),
                                   field<std::uint16_t>(TIFFTAG_ORIENTATION), 1) != 0);
    return {pixels.narrow(2, 0, 3).contiguous()};
  }

  at::Tensor samples_in(const at::Tensor& bytes, I rows, I count) const {
    static const std::map<std::pair<int, int>, at::ScalarType> types{
        {{SAMPLEFORMAT_UINT, 8}, at::kByte},     {{SAMPLEFORMAT_UINT, 16}, at::kUInt16},
        {{SAMPLEFORMAT_UINT, 32}, at::kUInt32},  {{SAMPLEFORMAT_UINT, 64}, at::kUInt64},
        {{SAMPLEFORMAT_INT, 8}, at::kChar},      {{SAMPLEFORMAT_INT, 16}, at::kShort},
        {{SAMPLEFORMAT_INT, 32}, at::kInt},      {{SAMPLEFORMAT_INT, 64}, at::kLong},
        {{SAMPLEFORMAT_IEEEFP, 16}, at::kHalf},  {{SAMPLEFORMAT_IEEEFP, 32}, at::kFloat},
        {{SAMPLEFORMAT_IEEEFP, 64}, at::kDouble}};
    if (const auto type = types.find({format(), bits()}); type != types.end())
      return bytes.slice(0, 0, rows * count * bits() / 8).view(type->second);
    if (format() == SAMPLEFORMAT_UINT && bits() < 16) return unpacked(bytes, rows, count, bits());
    throw Error(
        "it has samples of an unusual type; convert it to 16-bit integers or 32-bit floats");
  }

  at::Tensor read_page(at::ScalarType dtype) {
    TIFF* file = file_.get();
    const auto [height, width] = size();
    const bool tiled = TIFFIsTiled(file) != 0;
    const I tall = tiled ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                         : std::min<I>(height, field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP));
    const I wide = tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width;
    const I together =
        field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? 1 : bands();
    need(tall > 0 && wide > 0 && together > 0);
    if (tall > kLargestTiffPiece / wide / together ||
        height > 8 * kLargestTiffPiece / width / bands() / std::ssize(pages_))
      throw Error("it has too many samples; cut it into smaller images, or write it in tiles");
    const I row_bytes = (wide * together * bits() + 7) / 8;
    at::Tensor all = at::empty({height, width, bands()}, dtype);
    const at::Tensor piece = at::empty({tall * row_bytes}, at::kByte);
    for (I band = 0; band < bands(); band += together) {
      for (I top = 0; top < height; top += tall) {
        for (I left = 0; left < width; left += wide) {
          const I rows = std::min(tall, height - top), columns = std::min(wide, width - left);
          const I read = tiled
                             ? TIFFReadEncodedTile(file, TIFFComputeTile(file, left, top, 0, band),
                                                   piece.data_ptr(), piece.numel())
                             : TIFFReadEncodedStrip(file, TIFFComputeStrip(file, top, band),
                                                    piece.data_ptr(), piece.numel());
          need(read >= rows * row_bytes);
          all.narrow(0, top, rows)
              .narrow(1, left, columns)
              .narrow(2, band, together)
              .copy_(samples_in(piece, rows, wide * together)
                         .view({rows, wide, together})
                         .narrow(1, 0, columns));
        }
      }
    }
    return all;
  }

  TiffSource source_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> file_;
  std::vector<tdir_t> pages_;
};

}  // namespace

const Codec kTiff{[](std::string_view bytes) { return File(bytes).header(); }, nullptr,
                  [](std::string_view bytes) { return File(bytes).raster(); }};

}  // namespace trainyard::pictures
