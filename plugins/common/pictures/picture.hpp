// JPEG, PNG and WebP files as lazy Images, told apart by their contents.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::pictures {

/// The options of every dataset that decodes pictures.
struct Decoding {
  std::int64_t channels = 3;
  std::string alpha = "white";
  std::int64_t max_pixels = 200'000'000;

  template <class Options>
  static void describe(Spec<Options>& spec) {
    spec.output("image",
                "uint8 [C, H, W], upright; decoded when, and where, a transform needs it.");
    spec.output("path", "Text: the picture's file.");
    describe_options(spec);
  }

  template <class Options>
  static void describe_options(Spec<Options>& spec) {
    spec.option("channels", &Options::channels, "3 for RGB, 1 for grey.").at_least(1).at_most(3);
    spec.option("alpha", &Options::alpha, "What shows through transparency; drop ignores it.")
        .one_of({"white", "black", "drop"});
    spec.option("max_pixels", &Options::max_pixels, "A picture that claims more is a bad sample.")
        .at_least(1);
    spec.check([](const Options& options) {
      if (options.channels == 2) throw OptionError("channels", "expected 1 or 3, got 2");
    });
  }
};

/// Whether a file that starts with these bytes (12 are enough) is a picture, readable here or not.
bool looks_like_picture(std::string_view start);

/// Reads only the header. Every error, now or on decoding, starts with `name`.
Field open(std::string bytes, std::string name, const Decoding& decoding);

/// The JPEG, PNG and WebP files below a folder, sorted. Hidden folders and run folders are left
/// out.
std::vector<std::string> files_below(const std::filesystem::path& folder);

/// A sample with the fields `image` and `path`.
Fields read_sample(const std::filesystem::path& file, const Decoding& decoding);

}  // namespace trainyard::pictures
