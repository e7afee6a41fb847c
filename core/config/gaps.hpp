// A gap is a value that is none: it was at fault, or it waits for something that is not known yet.
#pragma once

#include "trainyard/value.hpp"

namespace trainyard::host {

bool has_gaps(const Value& value);
Value without_gaps(Value value);

}  // namespace trainyard::host
