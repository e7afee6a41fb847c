// Watches collectives that the training thread has queued on a device and gone past.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <trainyard/communicator.hpp>

namespace trainyard::host {

/// When one fails or outlasts the time-out, the training thread may be stuck in any call that waits
/// for the device. So this ends the process itself, with status 1.
class Watchdog {
 public:
  /// `key` names the communicator; `explain_silence` gives the message for a time-out.
  Watchdog(std::string key, std::chrono::milliseconds timeout,
           std::function<std::string()> explain_silence);

  void watch(std::unique_ptr<Work> work);

 private:
  void patrol(const std::stop_token& stop);
  /// Drops what has finished. True if the oldest collective is still the same one.
  bool is_stuck();

  std::string key_;
  std::chrono::milliseconds timeout_;
  std::function<std::string()> explain_silence_;
  std::mutex mutex_;
  std::condition_variable_any nap_;
  std::deque<std::unique_ptr<Work>> queue_;
  std::jthread thread_;
};

}  // namespace trainyard::host
