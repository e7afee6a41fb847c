// What sdk/kernels/platform.cuh offers, on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "emulator.hpp"
#include "kernels/arguments.hpp"

#define KERNEL_INLINE inline

namespace trainyard::cuda {

/// The thread that is running.
struct Running {
  unsigned thread, threads, block, blocks;
  std::vector<sim::Traffic> traffic;
  std::size_t last_used = 0;
};
extern Running running;

using Entry = void (*)(const void* arguments, float* shared);
struct Compiled {
  Entry entry;
  std::size_t argument_bytes;
  std::size_t shared_words;
};
const Compiled* compiled(const std::string& name);

void barrier();
/// Waits for the warp, and returns what each of its lanes has given.
const unsigned* exchange_in_warp(unsigned value);
[[noreturn]] void fail(const char* fault);
sim::Extent allocation_at(std::uintptr_t address);
sim::Traffic& traffic_at(std::uintptr_t address, std::size_t bytes);

inline unsigned thread_index() { return running.thread; }
inline unsigned thread_count() { return running.threads; }
inline unsigned block_index() { return running.block; }
inline unsigned block_count() { return running.blocks; }

inline unsigned bits_of(float value) { return std::bit_cast<unsigned>(value); }
inline float float_of(unsigned bits) { return std::bit_cast<float>(bits); }

inline float shuffle_xor(float value, int lanes) {
  return float_of(exchange_in_warp(bits_of(value))[thread_index() % kWarp ^ lanes]);
}
inline unsigned ballot(bool vote) {
  const unsigned* votes = exchange_in_warp(vote ? 1 : 0);
  unsigned bits = 0;
  for (int lane = 0; lane < kWarp; ++lane) bits |= votes[lane] << lane;
  return bits;
}
inline int count_bits(unsigned bits) { return std::popcount(bits); }
inline void increment_shared(int* counter) { ++*counter; }
inline void trap() { fail("device-side assert triggered"); }

template <class T>
T* reach(const T* address, bool writes) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  if (at % sizeof(T) != 0) fail("a misaligned address");
  sim::Traffic& traffic = traffic_at(at, sizeof(T));
  auto& [extent, bytes] = writes ? traffic.written : traffic.read;
  extent = {std::min(extent.begin, at), std::max(extent.end, at + sizeof(T))};
  bytes += sizeof(T);
  return std::bit_cast<T*>(at + sim::kShift);
}
template <class T>
T read(const T* address) {
  T value;
  std::memcpy(&value, reach(address, false), sizeof value);
  return value;
}
template <class T>
void write(T* address, T value) {
  std::memcpy(reach(address, true), &value, sizeof value);
}
struct Words {
  unsigned x, y, z, w;
};

inline float rounded_product(float a, float b) { return a * b; }
inline float fast_exp(float x) { return std::exp(x); }
inline float cospif(float x) { return static_cast<float>(std::cos(std::numbers::pi * x)); }
inline float sinpif(float x) { return static_cast<float>(std::sin(std::numbers::pi * x)); }

inline float from_half(unsigned short bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}
inline unsigned short to_half(float value) {
  return std::bit_cast<unsigned short>(static_cast<_Float16>(value));
}
inline unsigned short to_bfloat(float value) {
  const unsigned bits = bits_of(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// Here the constants stay what the host has put into the arguments.
template <class Arguments>
Arguments specialised(Arguments arguments) {
  return arguments;
}

}  // namespace trainyard::cuda
