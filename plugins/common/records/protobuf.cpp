#include "protobuf.hpp"

#include <trainyard/error.hpp>

namespace trainyard::protobuf {
namespace {

enum Wire : std::uint8_t { kVarint = 0, kEightBytes = 1, kCounted = 2, kFourBytes = 5 };

[[noreturn]] void malformed() { throw Error("it is no valid protocol buffer"); }

}  // namespace

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  malformed();
}

void for_each(std::string_view message, const std::function<void(const Entry&)>& visit) {
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    const std::uint64_t wire = tag & 7;
    if (wire == kVarint) {
      visit({tag >> 3, true, take_varint(message)});
      continue;
    }
    if (wire != kCounted && wire != kEightBytes && wire != kFourBytes) malformed();
    const std::uint64_t size = wire == kCounted      ? take_varint(message)
                               : wire == kEightBytes ? 8
                                                     : 4;
    if (size > message.size()) malformed();
    visit({.number = tag >> 3, .bytes = message.substr(0, size)});
    message.remove_prefix(size);
  }
}

void Writer::varint(std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
  bytes_ += static_cast<char>(value);
}

Writer& Writer::integer(int number, std::uint64_t value) {
  varint(number << 3 | kVarint);
  varint(value);
  return *this;
}

Writer& Writer::real(int number, double value) {
  varint(number << 3 | kEightBytes);
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

Writer& Writer::real(int number, float value) {
  varint(number << 3 | kFourBytes);
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

Writer& Writer::text(int number, std::string_view value) {
  varint(number << 3 | kCounted);
  varint(value.size());
  bytes_ += value;
  return *this;
}

}  // namespace trainyard::protobuf
