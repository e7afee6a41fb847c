#pragma once

#include <string>

namespace trainyard::host {

/// From here on SIGINT, SIGTERM and SIGUSR1 are only noted. A second SIGINT exits at once.
void catch_stop_signals();
/// The first that came, or 0.
int stop_signal();
std::string signal_name(int signal);

}  // namespace trainyard::host
