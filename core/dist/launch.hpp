// Starting ranks, and finding out that one is a rank.
#pragma once

#include "system/messages.hpp"
#include "trainyard/communicator.hpp"

namespace trainyard::host {

/// From the variables that mpirun, srun and torchrun set.
Placement find_placement();

/// Runs this program with `arguments` as `ranks` processes on this host, and returns their exit
/// status.
int launch_ranks(int ranks, const Names& arguments);

/// In a rank that `launch_ranks` started, sends stderr to the launcher's terminal, if it has one.
void adopt_terminal();

}  // namespace trainyard::host
