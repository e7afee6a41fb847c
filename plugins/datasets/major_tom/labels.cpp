#include "labels.hpp"

#include <numbers>

namespace trainyard::major_tom {
namespace {

constexpr double kDegree = std::numbers::pi / 180;

// Krüger's series in the ellipsoid's third flattening, which is good to a millimetre within a zone.
Position from_utm(double east, double north, int zone) {
  constexpr double n = 1 / (2 * 298.257223563 - 1);
  constexpr double kRadius = 0.9996 * 6378137 / (1 + n) * (1 + n * n / 4 + n * n * n * n / 64);
  constexpr std::array kToSphere{n / 2 - 2 * n * n / 3 + 37 * n * n * n / 96,
                                 n * n / 48 + n * n * n / 15, 17 * n * n * n / 480};
  constexpr std::array kToLatitude{2 * n - 2 * n * n / 3 - 2 * n * n * n,
                                   7 * n * n / 3 - 8 * n * n * n / 5, 56 * n * n * n / 15};
  const std::complex<double> plane(north / kRadius, (east - 500'000) / kRadius);
  std::complex<double> sphere = plane;
  for (int j = 1; j <= 3; ++j) sphere -= kToSphere[j - 1] * std::sin(2.0 * j * plane);
  const double conformal = std::asin(std::sin(sphere.real()) / std::cosh(sphere.imag()));
  double latitude = conformal;
  for (int j = 1; j <= 3; ++j) latitude += kToLatitude[j - 1] * std::sin(2 * j * conformal);
  return {
      latitude / kDegree,
      std::remainder(
          6 * zone - 183 + std::atan2(std::sinh(sphere.imag()), std::cos(sphere.real())) / kDegree,
          360)};
}

}  // namespace

Position position_in(const Tiff& file, double row, double column) {
  const Grid grid = file.grid();
  const int zone = grid.epsg % 100;
  const bool south = grid.epsg / 100 == 327;
  if ((!south && grid.epsg / 100 != 326) || zone < 1 || zone > 60)
    throw Error(file.name(), " is in EPSG:", grid.epsg,
                ", and not in a UTM zone of WGS 84; reproject it");
  const Position position = from_utm(grid.left + column * grid.step_x,
                                     grid.top - row * grid.step_y - (south ? 1e7 : 0), zone);
  if (!std::isfinite(position.latitude + position.longitude))
    throw Error(file.name(), " lies far outside its UTM zone; mend its origin");
  return position;
}

at::Tensor encoded(const Position& position) {
  const double first = 2 * (position.latitude + 90) * kDegree;
  const double second = (position.longitude + 180) * kDegree;
  return at::tensor({(std::sin(first) + 1) / 2, (std::cos(first) + 1) / 2,
                     (std::sin(second) + 1) / 2, (std::cos(second) + 1) / 2},
                    at::kFloat);
}

at::Tensor counts_of(const at::Tensor& pixels, std::span<const int> codes) {
  const float* first = pixels.const_data_ptr<float>();
  std::vector<std::int64_t> counts;
  for (const int code : codes)
    counts.push_back(std::count(first, first + pixels.numel(), static_cast<float>(code)));
  return at::tensor(counts, at::kFloat);
}

at::Tensor pixels_under(const std::filesystem::path& raster, std::span<const Position> corners) {
  Tiff file(raster);
  const Grid grid = file.grid();
  if (grid.epsg != 4326)
    throw Error(file.name(), " is in EPSG:", grid.epsg, "; reproject it to EPSG:4326");
  const auto [south, north] = std::ranges::minmax(corners, {}, &Position::latitude);
  const auto [west, east] = std::ranges::minmax(corners, {}, &Position::longitude);
  const double top = std::floor((grid.top - north.latitude) / grid.step_y);
  const double bottom = std::ceil((grid.top - south.latitude) / grid.step_y);
  const double left = std::floor((west.longitude - grid.left) / grid.step_x);
  const double right = std::ceil((east.longitude - grid.left) / grid.step_x);
  const bool crosses_date_line = east.longitude - west.longitude > 180;
  if (crosses_date_line || top < 0 || left < 0 ||
      bottom > static_cast<double>(file.size().height) ||
      right > static_cast<double>(file.size().width))
    return at::empty({0});
  at::Tensor pixels = file.read({std::llround(top), std::llround(left), std::llround(bottom - top),
                                 std::llround(right - left)})
                          .flatten();
  if (const auto missing = file.no_data()) pixels.masked_fill_(pixels == *missing, NAN);
  return pixels;
}

}  // namespace trainyard::major_tom
