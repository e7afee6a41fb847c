#include <numbers>

#include "../warmup.hpp"

namespace trainyard {
namespace {

struct Cosine {
  static constexpr const char* kDoc = "Half a cosine wave down to a floor, after a warm-up.";
  static double height(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(schedule, cosine, trainyard::Decay<trainyard::Cosine>)
