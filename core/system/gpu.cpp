#include "system/gpu.hpp"

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace trainyard::host {
namespace {

namespace fs = std::filesystem;

constexpr auto kAll = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

struct Card {
  const char* name;  // The first that is part of the driver's name counts.
  double in_16_bits;
  double in_tf32;
  double in_fp32;
};

constexpr std::array<Card, 16> kCards{{
    {"H100 PCIe", 756, 378, 51},
    {"H100 NVL", 835, 418, 60},
    {"H200 NVL", 835, 418, 60},
    {"H100", 989, 495, 67},
    {"H200", 989, 495, 67},
    {"GB200", 2500, 1250, 80},
    {" B200", 2250, 1125, 75},
    {" A100", 312, 156, 19.5},
    {" A40", 150, 75, 37.4},
    {" L40S", 362, 183, 91.6},
    {" L40", 181, 90.5, 90.5},
    {" L4", 121, 60, 30.3},
    {"RTX 4090", 165, 82.6, 82.6},
    {"RTX 3090", 71, 35.6, 35.6},
    {"V100-SXM2", 125, 15.7, 15.7},
    {" T4", 65, 8.1, 8.1},
}};

}  // namespace

bool machine_has_gpu() {
  std::string program = "nvidia-smi";
  std::string list = "-L";
  const std::array<char*, 3> words{program.data(), list.data()};
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&quiet, output, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  int status = 1;
  if (posix_spawnp(&child, words[0], &quiet, nullptr, words.data(), environ) == 0)
    waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&quiet);
  return status == 0;
}

std::string gpu_name(at::Device device) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return "";
  auto* const find = reinterpret_cast<int (*)(int*, int)>(dlsym(driver, "cuDeviceGet"));
  auto* const name_of =
      reinterpret_cast<int (*)(char*, int, int)>(dlsym(driver, "cuDeviceGetName"));
  std::array<char, 256> name{};
  if (int handle = 0; find(&handle, device.index()) == 0) name_of(name.data(), name.size(), handle);
  return name.data();
}

std::optional<double> peak_tflops(const std::string& name, const std::string& precision) {
  if (name.find("MIG") != std::string::npos || name.find("Laptop") != std::string::npos) return {};
  for (const Card& card : kCards) {
    const std::size_t at = name.find(card.name);
    if (at == std::string::npos || std::isdigit(name[at + std::strlen(card.name)]) != 0) continue;
    return precision == "fp32"   ? card.in_fp32
           : precision == "tf32" ? card.in_tf32
                                 : card.in_16_bits;
  }
  return std::nullopt;
}

std::int64_t peak_device_bytes(at::Device device) {
  return at::accelerator::getDeviceStats(device.index()).allocated_bytes[kAll].peak;
}

std::int64_t usable_device_bytes(at::Device device) {
  return static_cast<std::int64_t>(at::accelerator::getMemoryInfo(device.index()).first) +
         at::accelerator::getDeviceStats(device.index()).reserved_bytes[kAll].current;
}

std::vector<fs::path> preload_nvrtc(const fs::path& libtorch_file) {
  std::vector<fs::path> loaded;
  const fs::path packages = libtorch_file.parent_path() / "../../nvidia";
  std::error_code absent;
  for (const auto& package : fs::directory_iterator(packages, absent)) {
    for (const auto& file : fs::directory_iterator(package.path() / "lib", absent)) {
      const std::string name = file.path().filename();
      if ((name.starts_with("libnvrtc.so.") || name.starts_with("libnvrtc-builtins.so.")) &&
          dlopen(file.path().c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr)
        loaded.push_back(file.path());
    }
  }
  return loaded;
}

}  // namespace trainyard::host
