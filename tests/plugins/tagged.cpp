// A plugin that leaves a file behind when it is loaded, built under the ABI tag that a macro picks.
#include <fstream>
#include <trainyard/trainyard.hpp>

#if defined(OTHER_MAJOR)
#undef TRAINYARD_SDK_MAJOR
#define TRAINYARD_SDK_MAJOR 99
#elif defined(NEWER_MINOR)
#undef TRAINYARD_SDK_MINOR
#define TRAINYARD_SDK_MINOR 99
#elif defined(OTHER_TORCH)
#undef TORCH_VERSION_MINOR
#define TORCH_VERSION_MINOR 0
#endif

namespace {

struct Witness {
  Witness() noexcept { std::ofstream("constructor-ran").put('\n'); }
} const witness;

struct Tagged final : trainyard::Callback {
  struct Options {};
  static void describe(trainyard::Spec<Options>& spec) { spec.doc("Does nothing."); }
};

}  // namespace

TRAINYARD_EXPORT(callback, tagged, Tagged)
