#include "train/loggers.hpp"

#include <condition_variable>
#include <deque>
#include <thread>

#include "trainyard/logger.hpp"

namespace trainyard::host {

class Loggers::Channel {
 public:
  Channel(Staged<Logger> logger, const Value& run)
      : logger_(std::move(logger)), thread_([this, run] { serve(run); }) {}

  ~Channel() {
    change([&] { closing_ = true; });
    thread_.join();
  }

  void log(const Value& record) {
    constexpr std::size_t kMostWaiting = 4096;
    change([&] {
      records_.push_back(record);
      if (records_.size() <= kMostWaiting) return;
      records_.pop_front();
      if (!std::exchange(warned_, true))
        warn(logger_.key() + " cannot keep up and misses records; metrics.jsonl has them all");
    });
  }

  void progress(const Value& status) {
    change([&] { status_ = status; });
  }

 private:
  void change(const std::function<void()>& edit) {
    const std::scoped_lock lock(mutex_);
    edit();
    changed_.notify_one();
  }

  void serve(const Value& run) {
    try {
      logger_.call(&Logger::start, run);
      while (serve_one()) {
      }
      logger_.call(&Logger::finish);
    } catch (const std::exception& error) {
      change([&] { warned_ = true; });
      warn(message_of(error) + "; the run goes on without this logger");
    }
  }

  bool serve_one() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !records_.empty() || !status_.is_none(); });
    const bool is_record = !records_.empty();
    if (!is_record && closing_) return false;
    const Value next = std::exchange(is_record ? records_.front() : status_, Value());
    if (is_record) records_.pop_front();
    lock.unlock();
    logger_.call(is_record ? &Logger::log : &Logger::progress, next);
    return true;
  }

  Staged<Logger> logger_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Value> records_;
  Value status_;
  bool closing_ = false;
  bool warned_ = false;
  std::thread thread_;
};

Loggers::Loggers(const Pipeline& pipeline, Stages& stages, const Value& run) {
  for (const auto& [name, table] : pipeline.stages(Kind::logger)) {
    channels_.push_back(
        std::make_unique<Channel>(stages.create<Logger>(table, "logger." + name), run));
  }
}

Loggers::~Loggers() = default;

void Loggers::log(const Value& record) {
  for (const auto& channel : channels_) channel->log(record);
}

void Loggers::progress(const Value& status) {
  for (const auto& channel : channels_) channel->progress(status);
}

}  // namespace trainyard::host
