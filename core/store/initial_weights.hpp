#pragma once

#include "store/tensor_files.hpp"

namespace trainyard::host {

/// Fills in the options that each model's published `weights` imply, and resolves `pipeline` again.
void configure_models(PipelineSource& source, Pipeline& pipeline, TensorFiles& files);

/// Collective. Loads each model's `weights`, and returns a fingerprint for each model.
Value load_initial_weights(const Pipeline& pipeline, Weights& weights, TensorFiles& files);

}  // namespace trainyard::host
