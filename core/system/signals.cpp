#include "system/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>

namespace trainyard::host {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<int> interrupts = 0;

void note(int signal) {
  if (signal == SIGINT && interrupts++ > 0) _exit(128 + SIGINT);
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
}

}  // namespace

SavedSignals::SavedSignals() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGXFSZ, SIGPIPE})
    sigaction(signal, nullptr, &actions_[signal]);
}

SavedSignals::~SavedSignals() {
  for (const auto& [signal, action] : actions_) sigaction(signal, &action, nullptr);
  first_signal = interrupts = 0;
}

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
  // A file-size limit or a closed pipe must fail one write, not end the process unexplained.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

int stop_signal() { return first_signal; }

std::string signal_name(int signal) {
  if (signal == SIGINT) return "SIGINT";
  return signal == SIGTERM ? "SIGTERM" : "SIGUSR1";
}

}  // namespace trainyard::host
