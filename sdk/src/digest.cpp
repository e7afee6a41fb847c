#include "trainyard/digest.hpp"

#include <array>
#include <cinttypes>
#include <cstdio>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace trainyard {

struct Digest::Impl {
  XXH3_state_t state{};
};

Digest::Digest() : impl_(std::make_unique<Impl>()) { XXH3_64bits_reset(&impl_->state); }
Digest::~Digest() = default;

Digest& Digest::add(const void* data, std::size_t size) {
  XXH3_64bits_update(&impl_->state, data, size);
  return *this;
}

std::string Digest::hex() const {
  std::array<char, 17> text{};
  std::snprintf(text.data(), text.size(), "%016" PRIx64, XXH3_64bits_digest(&impl_->state));
  return text.data();
}

}  // namespace trainyard
