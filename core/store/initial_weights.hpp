#pragma once

#include "store/tensor_files.hpp"

namespace trainyard::host {

/// Collective. Loads each model's `weights`, and returns a fingerprint for each model.
Value load_initial_weights(const Pipeline& pipeline, Weights& weights, TensorFiles& files);

}  // namespace trainyard::host
