#include "trainyard/paged.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "stamps.hpp"
#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLeastPaged = 1 << 20;
constexpr std::size_t kGrain = 64 << 10;
constexpr long kMostResident = 12 << 20;
constexpr std::size_t kMostOpenFiles = 128;

struct Region {
  std::size_t size = 0;
  int descriptor = -1;
  off_t offset = 0;  // In its file.
};

class Regions {
 public:
  static Regions& all() {
    static auto* const instance = new Regions;  // Arrays may be freed after static destructors ran.
    return *instance;
  }

  void* allocate(std::size_t bytes) {
    std::unique_lock lock(mutex_);
    if (scratch_ < 0) scratch_ = open_scratch();
    const Region region{(bytes + kGrain - 1) / kGrain * kGrain, scratch_, end_};
    // Without room on the disk, a write to the mapping would kill the process.
    if (scratch_ < 0 || fallocate(scratch_, 0, end_, static_cast<off_t>(region.size)) != 0)
      return nullptr;
    end_ += static_cast<off_t>(region.size);
    return map(region, PROT_READ | PROT_WRITE, scratch_);
  }

  void* map_file(int descriptor, std::size_t size) {
    const std::unique_lock lock(mutex_);
    const bool keeps_open = open_files_ < kMostOpenFiles;
    open_files_ += keeps_open ? 1 : 0;
    return map({size, keeps_open ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1}, PROT_READ,
               descriptor);
  }

  // False if no region starts there.
  bool release(void* start) {
    const std::unique_lock lock(mutex_);
    const auto entry = regions_.extract(static_cast<char*>(start));
    if (entry.empty()) return false;
    const auto [size, descriptor, offset] = entry.mapped();
    munmap(start, size);
    if (descriptor < 0) return true;
    if (descriptor == scratch_) {
      fallocate(scratch_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
                static_cast<off_t>(size));
    } else {
      close(descriptor);
      --open_files_;
    }
    return true;
  }

  bool read(void* to, const char* from, std::size_t bytes) const {
    if (!is_used_) return false;
    std::shared_lock lock(mutex_);
    const auto found = regions_.lower_bound(from);
    if (found == regions_.end() || from >= found->first + found->second.size) return false;
    const off_t offset = found->second.offset + (from - found->first);
    const int descriptor = found->second.descriptor;
    lock.unlock();
    return descriptor >= 0 && std::cmp_equal(pread(descriptor, to, bytes, offset), bytes);
  }

 private:
  static int open_scratch() {
    const std::filesystem::path folder = cache_path("").parent_path();
    std::error_code ignored;
    create_directories(folder, ignored);
    std::string name = folder / ".paged-XXXXXX";
    const int descriptor = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor >= 0) unlink(name.c_str());
    return descriptor;
  }

  void* map(const Region& region, int protection, int descriptor) {
    void* start = mmap(nullptr, region.size, protection, MAP_SHARED, descriptor, region.offset);
    if (start == MAP_FAILED) return nullptr;
    regions_[static_cast<char*>(start)] = region;
    if (!is_used_.exchange(true)) std::thread([this] { keep_small(); }).detach();
    return start;
  }

  // The pages stay in the system's cache, from where they come back quickly.
  [[noreturn]] void keep_small() const {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const int counts = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    const auto resident = [counts] {
      std::array<char, 128> text{};
      char* rest = text.data();
      long pages = 0;
      if (pread(counts, text.data(), text.size() - 1, 0) <= 0) return pages;
      for (int field = 0; field < 3; ++field) pages = std::strtol(rest, &rest, 10);
      return pages * getpagesize();
    };
    for (long settled = resident(), calm = 0;; ++calm) {
      std::this_thread::sleep_for(calm < 2000 ? 1ms : 20ms);
      settled = std::min(settled, resident());
      if (resident() < settled + kMostResident) continue;
      const std::shared_lock lock(mutex_);
      for (const auto& [start, region] : regions_)
        madvise(const_cast<char*>(start), region.size, MADV_DONTNEED);
      settled = resident();
      calm = 0;
    }
  }

  mutable std::shared_mutex mutex_;
  std::map<const char*, Region, std::greater<>> regions_;
  std::atomic<bool> is_used_ = false;
  int scratch_ = -1;
  off_t end_ = 0;
  std::size_t open_files_ = 0;
};

}  // namespace

void* allocate_paged(std::size_t bytes) {
  void* start = bytes >= kLeastPaged ? Regions::all().allocate(bytes) : nullptr;
  return start != nullptr ? start : ::operator new(bytes);
}

void free_paged(void* start) {
  if (!Regions::all().release(start)) ::operator delete(start);
}

PagedFile::PagedFile(const std::filesystem::path& path) {
  const OpenFile file = open_file(path, "rbe");
  struct stat status{};
  const bool is_open = file && fstat(fileno(file.get()), &status) == 0;
  if (is_open && status.st_size == 0) return;
  void* start = is_open ? Regions::all().map_file(fileno(file.get()), status.st_size) : nullptr;
  if (start == nullptr) throw Error("cannot read ", path.string(), ": ", std::strerror(errno));
  bytes_ = {static_cast<char*>(start), static_cast<std::size_t>(status.st_size)};
}

PagedFile::~PagedFile() { Regions::all().release(const_cast<char*>(bytes_.data())); }

void peek_bytes(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0 && !Regions::all().read(to, static_cast<const char*>(from), bytes))
    std::memcpy(to, from, bytes);
}

}  // namespace trainyard
