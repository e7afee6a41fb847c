#pragma once

namespace trainyard::host {

/// Sets how many threads LibTorch's operations use when this thread calls them. False if a plugin's
/// first parallel loop on this thread could undo it, which is so without MKL.
bool set_threads_here(int count);

/// Lets this thread's helpers sleep soon after their work, unless the environment says otherwise.
void limit_spinning_here();

}  // namespace trainyard::host
