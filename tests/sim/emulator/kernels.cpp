// The kernels' own source.
#include <map>

// clang-format off
#include "platform.hpp"
#include "kernels/packs.cuh"
// clang-format on
#include "kernels/activate.cuh"
#include "kernels/cross_entropy.cuh"
#include "kernels/inputs.cuh"
#include "kernels/norm.cuh"
#include "kernels/rotate.cuh"
#include "kernels/rows.cuh"
#include "kernels/sums.cuh"
#include "kernels/update.cuh"

namespace trainyard::cuda {
namespace {

template <class... Kernels>
std::map<std::string, Compiled> table_of() {
  return {{Kernels::kName,
           {[](const void* arguments, float* shared) {
              run(*static_cast<const Kernels*>(arguments), shared);
            },
            sizeof(Kernels), Kernels::kSharedWords}}...};
}

}  // namespace

const Compiled* compiled(const std::string& name) {
  static const auto table =
      table_of<Norm, NormBackward, Activate, SumRows, SumParts, Rotate, CrossEntropy, GatherRows,
               Route, LookUp, UnpackNf4, DrawNormal, Update>();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

sim::Traffic& traffic_at(std::uintptr_t address, std::size_t bytes) {
  const auto holds = [&](const sim::Traffic& one) {
    return one.allocation.begin <= address && address + bytes <= one.allocation.end;
  };
  std::vector<sim::Traffic>& all = running.traffic;
  if (running.last_used < all.size() && holds(all[running.last_used]))
    return all[running.last_used];
  const auto found = std::find_if(all.rbegin(), all.rend(), holds);
  running.last_used = found == all.rend() ? all.size() : all.rend() - found - 1;
  if (found == all.rend() && !holds(all.emplace_back(sim::Traffic{allocation_at(address)})))
    fail("an address outside any tensor");
  return all[running.last_used];
}

}  // namespace trainyard::cuda
