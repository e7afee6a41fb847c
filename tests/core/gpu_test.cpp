#include "system/gpu.hpp"

#include <gtest/gtest.h>

#include "registry/registry.hpp"

namespace trainyard::host {
namespace {

TEST(Gpu, PeaksAreFoundByTheWholeModelName) {
  EXPECT_EQ(peak_tflops("NVIDIA H100 80GB HBM3", "bf16"), 989);
  EXPECT_EQ(peak_tflops("NVIDIA H100 PCIe", "fp16"), 756);
  EXPECT_EQ(peak_tflops("NVIDIA A100-SXM4-80GB", "tf32"), 156);
  EXPECT_EQ(peak_tflops("NVIDIA L4", "fp32"), 30.3);
  for (const char* other : {"NVIDIA RTX A4000", "NVIDIA RTX A1000", "NVIDIA T400", "",
                            "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA RTX 4090 Laptop GPU"})
    EXPECT_FALSE(peak_tflops(other, "bf16")) << other;
}

TEST(Gpu, NvrtcIsLoadedFromBesideTheWheel) {
  const fs::path packages = fs::path(testing::TempDir()) / c10::str("wheel-", getpid());
  const fs::path cuda = packages / "nvidia/cu13/lib";
  create_directories(packages / "torch/lib");
  EXPECT_TRUE(preload_nvrtc(packages / "torch/lib/libtorch_cpu.so").empty());
  create_directories(cuda);
  for (const char* name : {"libnvrtc.so.13", "libnvrtc-builtins.so.13.0", "libnvrtc.alt.so.13"})
    create_symlink(installation_path() / "lib/libtrainyard_sdk.so", cuda / name);
  EXPECT_EQ(preload_nvrtc(packages / "torch/lib/libtorch_cpu.so").size(), 2);
  remove_all(packages);
}

}  // namespace
}  // namespace trainyard::host
