// Jinja's filters and tests. Each throws Unsupported for a name that it does not know.
#pragma once

#include "object.hpp"

namespace trainyard::jinja {

Object apply_filter(const std::string& name, const Object& value, const Arguments& arguments);
bool passes_test(const std::string& name, const Object& value, const Arguments& arguments);

}  // namespace trainyard::jinja
