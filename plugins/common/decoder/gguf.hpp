// A decoder as one GGUF file, with its tokenizer and its chat template.
#pragma once

#include "options.hpp"
#include "serving.hpp"

namespace trainyard::decoder {

/// `tensors` have Llama's names, with the adapters merged.
void write_gguf(const Options& options, const NamedTensors& tensors, const Serving& serving,
                const Exporter::Request& request, const Context& context);

}  // namespace trainyard::decoder
