#pragma once

#include <csignal>
#include <map>
#include <string>

namespace trainyard::host {

/// From here on SIGINT, SIGTERM and SIGUSR1 are only noted. A second SIGINT exits at once.
void catch_stop_signals();
/// The first that came, or 0.
int stop_signal();
std::string signal_name(int signal);

/// Gives a program its own handlers back, and forgets the signals that came.
class SavedSignals {
 public:
  SavedSignals();
  SavedSignals(const SavedSignals&) = delete;
  SavedSignals& operator=(const SavedSignals&) = delete;
  ~SavedSignals();

 private:
  std::map<int, struct sigaction> actions_;
};

}  // namespace trainyard::host
