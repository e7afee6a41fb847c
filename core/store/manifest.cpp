#include "store/manifest.hpp"

#include "config/render.hpp"
#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {

void check_format(const Value& manifest, const fs::path& file, std::int64_t known) {
  if (!manifest["format"].is_number() ||
      manifest["format"].as_number() <= static_cast<double>(known))
    return;
  throw Error(shown(file), " has format version ", manifest["format"].str(),
              ", newer than the version ", known,
              " that this Trainyard reads; use the release that wrote it, or a later one");
}

Value read_manifest(const fs::path& folder) {
  const fs::path file = folder / kManifest;
  if (!fs::exists(file)) return {};
  const std::string text = read_bytes(shortened(file), kMaxManifestBytes);
  Value manifest;
  try {
    manifest = parse_json(text);
  } catch (const Error& error) {
    throw Error(shown(file), " is damaged: ", error.what(), "; restore it, or set another run.dir");
  }
  check_format(manifest, file, kRunFormat);
  return manifest;
}

std::string run_id(const Value& manifest) {
  return manifest["id"].is_text() ? manifest["id"].as_text() : hash_of(manifest["experiment"]);
}

}  // namespace trainyard::host
