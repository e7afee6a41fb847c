// For the transforms that only move pixels.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard {

/// Offers MovesPixels. The transform for masks is a `Self` with other options: `interpolation` and
/// `fill` are replaced where it has them.
template <class Self, class OwnOptions>
class Mover : public Transform, public MovesPixels {
 public:
  using Options = OwnOptions;

  // NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): each `Self` inherits it.
  explicit Mover(Options options) : options_(std::move(options)) {}

  void* query(std::string_view name) override {
    return name == MovesPixels::kInterface ? static_cast<MovesPixels*>(this) : nullptr;
  }

  std::unique_ptr<Transform> for_masks(double fill) const override {
    Options options = options_;
    if constexpr (requires { options.interpolation; }) options.interpolation = "nearest";
    if constexpr (requires { options.fill; }) options.fill = fill;
    return std::make_unique<Self>(std::move(options));
  }

 protected:
  Options options_;
};

}  // namespace trainyard
