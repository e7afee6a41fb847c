// Names the function that called into LibTorch.
#pragma once

#include <string>

namespace trainyard::sim {

/// The nearest function on this thread's stack that belongs to Trainyard or to a plugin.
std::string innermost_own_function();

}  // namespace trainyard::sim
