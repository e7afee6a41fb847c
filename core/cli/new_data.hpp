// Points one of a run's datasets at new, unlabelled files.
#pragma once

#include "cli/commands.hpp"

namespace trainyard::cli {

/// The arguments of `predict RUN FILE_OR_FOLDER` as a --dataset and the --set that it needs.
Arguments aimed_at_new_data(Arguments arguments);

}  // namespace trainyard::cli
