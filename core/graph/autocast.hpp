#pragma once

#include <ATen/autocast_mode.h>

#include <optional>

namespace trainyard::host {

/// Sets this thread's autocast type, or none, for a scope.
class Autocast {
 public:
  Autocast(at::DeviceType device, std::optional<at::ScalarType> dtype)
      : device_(device), before_(current(device)) {
    // The cache would keep stale copies of weights, and whole ones of sharded weights.
    at::autocast::set_autocast_cache_enabled(false);
    set(dtype);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() { set(before_); }

  static std::optional<at::ScalarType> current(at::DeviceType device) {
    if (!at::autocast::is_autocast_enabled(device)) return std::nullopt;
    return at::autocast::get_autocast_dtype(device);
  }

 private:
  void set(std::optional<at::ScalarType> dtype) const {
    at::autocast::set_autocast_enabled(device_, dtype.has_value());
    if (dtype) at::autocast::set_autocast_dtype(device_, *dtype);
  }

  at::DeviceType device_;
  std::optional<at::ScalarType> before_;
};

}  // namespace trainyard::host
