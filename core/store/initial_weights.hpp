#pragma once

#include "plan/planner.hpp"
#include "store/tensor_files.hpp"

namespace trainyard::host {

/// Tells the planner the options that each model's published `weights` imply.
void configure_models(Planner& planner, const Plan& plan, TensorFiles& files);

/// Collective. Loads each model's `weights`, and returns a fingerprint for each model.
Value load_initial_weights(const Plan& plan, Weights& weights, TensorFiles& files);

}  // namespace trainyard::host
