// The fields that a pipeline can ask of its datasets, so that they need not read the others.
#pragma once

#include "plan/plan.hpp"

namespace trainyard::host {

/// `outputs` are further NODE.PORT and batch.FIELD that a command wants. It gives nothing if some
/// stage may use any field.
std::optional<std::set<std::string, std::less<>>> used_fields(const Plan& plan, Registry& registry,
                                                              const Names& outputs);

}  // namespace trainyard::host
