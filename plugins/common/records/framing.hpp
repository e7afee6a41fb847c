// A TFRecord is its length in 8 bytes and its data, each followed by a checksum of 4.
#pragma once

#include <crc32c/crc32c.h>

#include <bit>
#include <string>

namespace trainyard::records {

constexpr std::size_t kChecksum = 4;
constexpr std::size_t kHeader = 8 + kChecksum;

inline std::string checksum_of(std::string_view bytes) {
  const std::uint32_t masked =
      std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8;
  return {reinterpret_cast<const char*>(&masked), kChecksum};
}

/// Whether the bytes end in the checksum of those before.
inline bool is_intact(std::string_view bytes) {
  return bytes.size() >= kChecksum &&
         bytes.ends_with(checksum_of(bytes.substr(0, bytes.size() - kChecksum)));
}

inline std::string framed(const std::string& data) {
  const std::uint64_t size = data.size();
  const std::string length(reinterpret_cast<const char*>(&size), sizeof size);
  return length + checksum_of(length) + data + checksum_of(data);
}

}  // namespace trainyard::records
