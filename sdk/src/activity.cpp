#include "trainyard/activity.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "trainyard/error.hpp"

namespace trainyard {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> interrupted = false;
thread_local bool hidden = false;

}  // namespace

struct Activity::Impl {
  std::string what;
  std::int64_t total = 0;
  Unit unit = Unit::items;
  bool visible = !hidden;
  std::atomic<std::int64_t> done = 0;
  std::mutex mutex;
  Clock::time_point due = Clock::now() + std::chrono::seconds(1);
  bool holds_line = false;

  void show() {
    const std::int64_t scale = unit == Unit::bytes ? 1'000'000 : 1;
    const std::string count =
        c10::str(done / scale, total > 0 ? c10::str(" of ", total / scale) : "",
                 unit == Unit::bytes ? " MB" : "");
    const int columns = terminal_width(STDERR_FILENO);
    holds_line = columns > 0;
    due = Clock::now() + std::chrono::milliseconds(holds_line ? 100 : 10'000);
    std::string line = what + ": " + count + "\n";
    if (holds_line) {
      const std::int64_t width = total > 0 ? std::min(columns / 4, 30) : 0;
      line = "\r";
      for (std::int64_t i = 0; i < width; ++i) line += i * total < done * width ? "█" : "░";
      line += (" " + count + "  " + what).substr(0, columns - width - 1) + "\033[K";
    }
    std::fputs(line.c_str(), stderr);
  }
};

Activity::Activity(std::string what, std::int64_t total, Unit unit)
    : impl_(new Impl{std::move(what), total, unit}) {}

Activity::~Activity() {
  if (impl_->holds_line) std::fputs("\r\033[K", stderr);
}

void Activity::advance(std::int64_t amount) {
  if (interrupted) throw MachineError("stopped while ", impl_->what);
  impl_->done += amount;
  const std::unique_lock lock(impl_->mutex, std::try_to_lock);
  if (lock && impl_->visible && Clock::now() >= impl_->due) impl_->show();
}

void Activity::interrupt_all(bool interrupt) { interrupted = interrupt; }
void Activity::hide_on_this_thread() { hidden = true; }

int terminal_width(int descriptor) {
  const char* kind = std::getenv("TERM");
  if (isatty(descriptor) == 0 || (kind != nullptr && std::string_view(kind) == "dumb")) return 0;
  winsize window{};
  return ioctl(descriptor, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

}  // namespace trainyard
