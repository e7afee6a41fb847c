// What it means to lay one pipeline file over another.
#pragma once

#include "config/document.hpp"

namespace trainyard::host {

/// `read_document`, where another `use` drops a stage's options, and `steps` and `epochs` replace
/// each other.
Value read_pipeline(const Sources& sources, Faults& faults);

}  // namespace trainyard::host
