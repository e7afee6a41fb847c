// The library has the name of CUDA's driver. It answers the calls of the driver and of NVRTC that
// Trainyard makes, and runs the kernels in the emulator.
#include <fstream>

#include "emulator/emulator.hpp"
#include "graphs.hpp"
#include "memory.hpp"

namespace trainyard::sim {
namespace {

constexpr int kCompilationFailed = 6, kLaunchFailed = 719;

// For tests: a kernel's name, whose last block then does nothing; "barriers"; or "compiler".
bool is_planted(const std::string& fault) {
  const char* planted = std::getenv("TRAINYARD_SIM_FAULT");
  return planted != nullptr && planted == fault;
}

std::string& last_fault() {
  static auto& text = *new std::string;
  return text;
}

void run_kernel(const std::string& name, const void* arguments, unsigned blocks, unsigned threads,
                c10::Stream stream) {
  const auto lock = hold();
  static std::uint64_t launches = 0;
  const auto order = setting("TRAINYARD_SIM_ORDER", static_cast<std::int64_t>(launches++));
  const auto allocation = [](std::uintptr_t address) {
    const auto [begin, end] = extent_at(address);
    return Extent{begin, end};
  };
  // A dry run tries a sample of a large kernel's blocks, and takes the others to be like them.
  const unsigned every = is_dry() && blocks > 500 ? 17 : 1;
  const unsigned tried = (blocks + every - 1) / every;
  const Outcome outcome =
      emulate({name, arguments, blocks - (is_planted(name) && blocks > 1 ? 1 : 0), threads,
               static_cast<std::uint64_t>(order), is_planted("barriers"), every, allocation});
  if (!outcome.fault.empty()) refuse(outcome.fault + " in the kernel " + name);
  count(Count::ops, name);
  const Moment moment = enqueue(stream);
  for (const Traffic& traffic : outcome.traffic) {
    for (const auto& [use, access] :
         {std::pair(traffic.read, Access::read), {traffic.written, Access::write}}) {
      if (use.bytes == 0) continue;
      const std::uint64_t extent = use.extent.end - use.extent.begin;
      touch(std::bit_cast<void*>(use.extent.begin), extent, access, moment, name);
      // What is read again comes from a cache.
      const std::uint64_t most =
          every == 1 ? extent : traffic.allocation.end - traffic.allocation.begin;
      count(Count::bytes_moved, name,
            static_cast<std::int64_t>(std::min(use.bytes * blocks / tried, most)));
    }
  }
}

}  // namespace
}  // namespace trainyard::sim

namespace sim = trainyard::sim;

extern "C" {

SIM_API int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

SIM_API int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "simulated H100");
  return 0;
}

// Only the two parts of the compute capability are asked for.
SIM_API int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = attribute == 75 ? 9 : 0;
  return 0;
}

SIM_API int cuCtxGetCurrent(void** context) {
  *context = &sim::last_fault();
  return 0;
}

SIM_API int cuGetErrorString(int /*status*/, const char** text) {
  *text = sim::last_fault().c_str();
  return 0;
}

// A program, its image, its module and its function are all the name of the kernel.
SIM_API int nvrtcCreateProgram(std::string** program, const char* /*source*/, const char* /*name*/,
                               int /*headers*/, const char** /*texts*/, const char** /*names*/) {
  *program = new std::string;
  return 0;
}

SIM_API int nvrtcCompileProgram(std::string* program, int count, const char** options) {
  std::string line;
  for (const std::string_view option : std::span(options, count)) {
    if (option.starts_with("-DKERNEL=")) *program = option.substr(option.find('=') + 1);
    line += std::string(option) + " ";
  }
  if (const char* path = std::getenv("TRAINYARD_SIM_COMPILED"))
    std::ofstream(path, std::ios::app) << line << '\n';
  return sim::size_of_arguments(*program) == 0 || sim::is_planted("compiler")
             ? sim::kCompilationFailed
             : 0;
}

SIM_API int nvrtcGetCUBINSize(std::string* program, std::size_t* size) {
  *size = program->size() + 1;
  return 0;
}

SIM_API int nvrtcGetCUBIN(std::string* program, char* image) {
  std::copy_n(program->c_str(), program->size() + 1, image);
  return 0;
}

SIM_API int nvrtcGetProgramLogSize(std::string* program, std::size_t* size) {
  *program += " does not compile";
  return nvrtcGetCUBINSize(program, size);
}

SIM_API int nvrtcGetProgramLog(std::string* program, char* log) {
  return nvrtcGetCUBIN(program, log);
}

SIM_API int nvrtcDestroyProgram(std::string** program) {
  delete *program;
  return 0;
}

SIM_API int cuModuleLoadData(std::string** module, const char* image) {
  *module = new std::string(image);
  return 0;
}

SIM_API int cuModuleGetFunction(std::string** function, std::string* module, const char* /*name*/) {
  *function = module;
  return 0;
}

SIM_API int cuLaunchKernel(const std::string* name, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                           unsigned threads, unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/,
                           void* stream, void** parameters, void** /*extra*/) try {
  const auto* first = static_cast<const char*>(parameters[0]);
  const std::vector<char> arguments(first, first + sim::size_of_arguments(*name));
  sim::run_kernel(*name, arguments.data(), blocks, threads, sim::stream_of(stream));
  if (!sim::is_captured(sim::stream_of(stream))) return 0;
  sim::add_to_graph([=] {
    sim::run_kernel(*name, arguments.data(), blocks, threads, sim::current_stream(at::kCUDA));
  });
  return 0;
} catch (const std::exception& error) {
  sim::last_fault() = error.what();
  return sim::kLaunchFailed;
}

}  // extern "C"
