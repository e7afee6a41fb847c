#include "picture.hpp"

#include "../pixels/luma.hpp"
#include "codec.hpp"

namespace trainyard::pictures {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kMaxFileBytes = 1 << 30;

struct Format {
  const char* name;
  std::size_t offset;
  std::string_view mark;
  const Codec* codec = nullptr;
};

constexpr std::array kFormats{
    Format{"JPEG", 0, "\xff\xd8\xff", &kJpeg},
    Format{"PNG", 0, "\x89PNG", &kPng},
    Format{"WebP", 8, "WEBP", &kWebp},
    Format{"GIF", 0, "GIF8"},
    Format{"TIFF", 0, "II*\0"sv},
    Format{"TIFF", 0, "MM\0*"sv},
    Format{"HEIC", 4, "ftypheic"},
    Format{"AVIF", 4, "ftypavif"},
};

const Format* format_of(std::string_view bytes) {
  const auto* found = std::ranges::find_if(kFormats, [&](const Format& format) {
    return bytes.substr(std::min(format.offset, bytes.size())).starts_with(format.mark);
  });
  return found == kFormats.end() ? nullptr : found;
}

class Picture final : public Image {
 public:
  Picture(std::string bytes, std::string name, const Format& format, const Decoding& decoding)
      : bytes_(std::move(bytes)),
        name_(std::move(name)),
        format_(format),
        decoding_(decoding),
        header_(named([&] { return format.codec->read_header(bytes_); })) {
    const auto [height, width] = header_.size;
    if (height * width <= decoding.max_pixels) return;
    throw Error(name_, " claims ", width, " x ", height, " pixels, more than max_pixels (",
                decoding.max_pixels, "); raise that if it is real");
  }

  Size size() const override {
    return is_sideways() ? Size{header_.size.width, header_.size.height} : header_.size;
  }

  at::Tensor decode(const Region& region, const Size& min_size) const override {
    const Size whole = size();
    if (std::min(region.top, region.left) < 0 || std::min(region.height, region.width) < 1 ||
        region.top + region.height > whole.height || region.left + region.width > whole.width) {
      throw Error(name_, ": the region to decode is not within its ", whole.width, " x ",
                  whole.height, " pixels");
    }
    const std::int64_t shrink = std::min(region.height / std::max<std::int64_t>(1, min_size.height),
                                         region.width / std::max<std::int64_t>(1, min_size.width));

    // Upright is: transposed if sideways, and then mirrored.
    const int orientation = header_.orientation;
    const bool upside_down =
        orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8;
    const bool mirrored =
        orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7;
    Region stored = region;
    if (upside_down) stored.top = whole.height - region.top - region.height;
    if (mirrored) stored.left = whole.width - region.left - region.width;
    if (is_sideways()) stored = {stored.left, stored.top, stored.width, stored.height};

    at::Tensor pixels =
        recoloured(named([&] { return format_.codec->decode(bytes_, stored, shrink); }));
    if (is_sideways()) pixels = pixels.transpose(0, 1);
    if (upside_down) pixels = pixels.flip(0);
    if (mirrored) pixels = pixels.flip(1);
    return pixels.permute({2, 0, 1});
  }

 private:
  bool is_sideways() const { return header_.orientation >= 5; }

  template <class Body>
  std::invoke_result_t<Body> named(const Body& body) const {
    try {
      return body();
    } catch (const Error& error) {
      throw Error(name_, " cannot be read as ", format_.name, ": ", error.what());
    }
  }

  // pixels: [H, W, 3 or 4]. The roundings are Pillow's.
  at::Tensor recoloured(const at::Tensor& pixels) const {
    const std::int64_t has = pixels.size(2);
    if (has == decoding_.channels) return pixels;
    const bool blends = has == 4 && decoding_.alpha != "drop";
    const int background = decoding_.alpha == "white" ? 255 : 0;
    at::Tensor out = at::empty({pixels.size(0), pixels.size(1), decoding_.channels}, at::kByte);
    auto* to = out.data_ptr<std::uint8_t>();
    for (std::int64_t y = 0; y < pixels.size(0); ++y) {
      const std::uint8_t* from = pixels.const_data_ptr<std::uint8_t>() + y * pixels.stride(0);
      for (const std::uint8_t* end = from + pixels.size(1) * has; from < end; from += has) {
        const int alpha = blends ? from[3] : 255;
        std::array<int, 3> rgb{};
        for (int c = 0; c < 3; ++c)
          rgb[c] = (from[c] * alpha + background * (255 - alpha) + 127) / 255;
        if (decoding_.channels == 1) rgb[0] = luma(rgb[0], rgb[1], rgb[2]);
        for (int c = 0; c < decoding_.channels; ++c) *to++ = rgb[c];
      }
    }
    return out;
  }

  std::string bytes_;
  std::string name_;
  const Format& format_;
  Decoding decoding_;
  Header header_;
};

}  // namespace

bool looks_like_picture(std::string_view start) { return format_of(start) != nullptr; }

Field open(std::string bytes, std::string name, const Decoding& decoding) {
  if (bytes.empty()) throw Error(name, " is empty");
  const Format* format = format_of(bytes);
  if (format == nullptr)
    throw Error(name, " is no JPEG, PNG or WebP picture; convert or remove it");
  if (format->codec == nullptr)
    throw Error(name, " is a ", format->name, " picture; convert it to JPEG, PNG or WebP");
  return {std::make_shared<Picture>(std::move(bytes), std::move(name), *format, decoding)};
}

std::vector<std::string> files_below(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  std::error_code ignored;
  for (auto at = fs::recursive_directory_iterator(folder,
                                                  fs::directory_options::follow_directory_symlink |
                                                      fs::directory_options::skip_permission_denied,
                                                  ignored);
       at != fs::recursive_directory_iterator(); at.increment(ignored)) {
    const fs::path& path = at->path();
    if (at->is_directory(ignored) &&
        (path.filename().string().starts_with('.') || exists(path / "pipeline.toml", ignored)))
      at.disable_recursion_pending();
    for (const char* ending : {".jpg", ".jpeg", ".png", ".webp"}) {
      if (strcasecmp(path.extension().c_str(), ending) == 0) files.push_back(path);
    }
  }
  std::ranges::sort(files);
  return files;
}

Fields read_sample(const std::filesystem::path& file, const Decoding& decoding) {
  return {{"image", open(read_bytes(file, kMaxFileBytes), file, decoding)},
          {"path", file.string()}};
}

}  // namespace trainyard::pictures
