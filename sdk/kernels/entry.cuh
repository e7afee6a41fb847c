// The function that the driver launches. The compiler's options name KERNEL.
extern "C" __global__ void __launch_bounds__(trainyard::cuda::kMostThreads)
    entry(const __grid_constant__ trainyard::cuda::KERNEL arguments) {
  __shared__ float shared[trainyard::cuda::KERNEL::kSharedWords];
  trainyard::cuda::run(arguments, shared);
}
