#include "system/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <cstring>

#include "system/streams.hpp"
#include "trainyard/activity.hpp"

namespace trainyard::host {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<int> interrupts = 0;
std::atomic<OnStop> on_stop = OnStop::note;

void respond(int signal) {
  if (on_stop == OnStop::exit) {
    for (const char* text : {"\nstopped by ", signal_name(signal), " before training began\n"})
      std::ignore = write(STDERR_FILENO, text, std::strlen(text));
    flush_stderr();
    _exit(128 + signal);
  }
  if (signal == SIGINT && interrupts++ > 0) _exit(128 + SIGINT);
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  if (on_stop == OnStop::interrupt) Activity::interrupt_all(true);
}

}  // namespace

std::vector<int> stop_signals() {
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) return {SIGINT, SIGTERM, SIGUSR1};
  return {SIGINT, SIGTERM, SIGUSR1, SIGHUP};
}

SavedSignals::SavedSignals() {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGXFSZ, SIGPIPE})
    sigaction(signal, nullptr, &actions_[signal]);
}

SavedSignals::~SavedSignals() {
  for (const auto& [signal, action] : actions_) sigaction(signal, &action, nullptr);
  first_signal = interrupts = 0;
  Activity::interrupt_all(false);
}

void catch_stop_signals(OnStop response) {
  on_stop = response;
  Activity::interrupt_all(response == OnStop::interrupt && first_signal != 0);
  struct sigaction action{};
  action.sa_handler = respond;
  action.sa_flags = SA_RESTART;
  for (const int signal : stop_signals()) sigaction(signal, &action, nullptr);
  // A file-size limit or a closed pipe must fail one write, not end the process unexplained.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

void release_stop_signals() {
  for (const int signal : stop_signals()) std::signal(signal, SIG_DFL);
}

int stop_signal() { return first_signal; }

const char* signal_name(int signal) {
  if (signal == SIGINT) return "SIGINT";
  if (signal == SIGHUP) return "SIGHUP";
  return signal == SIGTERM ? "SIGTERM" : "SIGUSR1";
}

}  // namespace trainyard::host
