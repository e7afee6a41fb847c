// All that the kernels need from a GPU. The simulator in tests/sim has its own form of this file,
// and runs the others as they are.
#define KERNEL_INLINE __forceinline__

namespace trainyard::cuda {

KERNEL_INLINE unsigned thread_index() { return threadIdx.x; }
KERNEL_INLINE unsigned thread_count() { return blockDim.x; }
KERNEL_INLINE unsigned block_index() { return blockIdx.x; }
KERNEL_INLINE unsigned block_count() { return gridDim.x; }

KERNEL_INLINE void barrier() { __syncthreads(); }
KERNEL_INLINE float shuffle_xor(float value, int lanes) {
  return __shfl_xor_sync(0xffffffff, value, lanes);
}
KERNEL_INLINE unsigned ballot(bool vote) { return __ballot_sync(0xffffffff, vote); }
KERNEL_INLINE int count_bits(unsigned bits) { return __popc(bits); }
KERNEL_INLINE void increment_shared(int* counter) { atomicAdd(counter, 1); }
KERNEL_INLINE void trap() { __trap(); }

template <class T>
KERNEL_INLINE T read(const T* address) {
  return *address;
}
template <class T>
KERNEL_INLINE void write(T* address, T value) {
  *address = value;
}
using Words = uint4;

KERNEL_INLINE unsigned bits_of(float value) { return __float_as_uint(value); }
KERNEL_INLINE float float_of(unsigned bits) { return __uint_as_float(bits); }
/// A product that the compiler may not merge with a later sum.
KERNEL_INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
KERNEL_INLINE float fast_exp(float x) { return __expf(x); }

KERNEL_INLINE float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
KERNEL_INLINE unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
KERNEL_INLINE unsigned short to_bfloat(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = bits_of(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

/// The arguments, with the constants that this kernel was compiled for.
template <class Arguments>
KERNEL_INLINE Arguments specialised(Arguments arguments) {
  arguments.fixed([](auto&... members) {
    constexpr int kValues[] = {FIXED};
    int next = 0;
    ((members = kValues[next++]), ...);
  });
  return arguments;
}

}  // namespace trainyard::cuda
