// The folder has blocks/, whose files end with their checksums, a file `size` that counts their
// bytes, and copies/. A copy that is in use has a shared lock on the file NAME.lock beside it.
#include "registry/store_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system/messages.hpp"
#include "trainyard/activity.hpp"
#include "trainyard/digest.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {
namespace {

constexpr std::uint64_t kBlockBytes = 1 << 20;
constexpr std::uint64_t kBlocksInARequest = 16;
constexpr std::size_t kChecksumBytes = 16;
constexpr std::size_t kMostRemembered = 100'000;
constexpr std::size_t kRequestsAtOnce = 16;

std::string identity_of(const StoredFile& file) {
  return fmt::format("{} {} {}\n", file.address, file.size, file.version);
}

std::uint64_t bytes_below(const fs::path& folder) {
  std::uint64_t bytes = 0;
  std::error_code ignored;
  for (const auto& entry : fs::recursive_directory_iterator(folder, ignored))
    bytes += entry.is_regular_file(ignored) ? entry.file_size(ignored) : 0;
  return bytes;
}

}  // namespace

std::optional<std::string> read_stored(const Store& store, const std::string& address) {
  const std::optional<StoredFile> file = store.find(address);
  if (!file) return std::nullopt;
  std::string bytes(file->size, '\0');
  if (!bytes.empty()) store.read(*file, 0, bytes);
  return bytes;
}

void download(const Store& store, const StoredFile& file, const fs::path& path) {
  make_folder(path.parent_path());
  const fs::path partial = path.string() + ".partial";
  const File out(partial, O_WRONLY | O_CREAT | O_TRUNC);
  std::string piece;
  for (std::uint64_t offset = 0; offset < file.size; offset += piece.size()) {
    piece.resize(std::min(kBlocksInARequest * kBlockBytes, file.size - offset));
    store.read(file, offset, piece);
    out.write(piece);
  }
  fs::rename(partial, path);
}

CachedStore::CachedStore(const Store& store, const std::string& name, double gigabytes)
    : store_(store),
      folder_(cache_path("").parent_path() / "stores" / name),
      limit_(static_cast<std::uint64_t>(std::min(gigabytes, 1e9) * 1e9)) {}

std::optional<StoredFile> CachedStore::find(const std::string& address) const {
  std::unique_lock lock(mutex_);
  if (const auto known = found_.find(address); known != found_.end()) return known->second;
  lock.unlock();
  const std::optional<StoredFile> file = store_.find(address);
  lock.lock();
  if (!file || found_.size() >= kMostRemembered) return file;
  return found_.try_emplace(address, *file).first->second;
}

std::vector<StoredFile> CachedStore::list(const std::string& folder) const {
  std::unique_lock lock(mutex_);
  if (const auto known = listed_.find(folder); known != listed_.end()) return known->second;
  lock.unlock();
  std::vector<StoredFile> files = store_.list(folder);
  lock.lock();
  return listed_.try_emplace(folder, std::move(files)).first->second;
}

fs::path CachedStore::path_of(const StoredFile& file, std::uint64_t block) const {
  return folder_ / "blocks" / fmt::format("{}-{}", Digest().add(identity_of(file)).hex(), block);
}

bool CachedStore::read_block(const fs::path& path, std::uint64_t offset,
                             std::span<char> bytes) const try {
  if (utimensat(AT_FDCWD, path.c_str(), nullptr, 0) != 0) return false;
  const InputFile file(path);
  std::unique_lock lock(mutex_);
  const bool is_verified = verified_.contains(path.filename());
  lock.unlock();
  if (!is_verified) {
    const std::string all = file.read(0, file.size());
    const std::size_t size = all.size() - std::min(all.size(), kChecksumBytes);
    if (all.substr(size) != Digest().add(all.data(), size).hex()) return fs::remove(path), false;
    lock.lock();
    if (verified_.size() >= kMostRemembered) verified_.clear();
    verified_.insert(path.filename());
    lock.unlock();
  }
  file.read_into(offset, bytes);
  return true;
} catch (const std::exception&) {
  return false;  // Another process has just removed it.
}

std::uint64_t CachedStore::shrink_to(std::uint64_t bytes) const {
  std::multimap<fs::file_time_type, fs::directory_entry, std::greater<>> blocks;
  for (const auto& entry : fs::directory_iterator(folder_ / "blocks"))
    blocks.emplace(entry.last_write_time(), entry);
  std::uint64_t kept = 0;
  for (const auto& [time, entry] : blocks)
    kept + entry.file_size() <= bytes ? void(kept += entry.file_size()) : void(fs::remove(entry));
  return kept;
}

void CachedStore::keep_block(const fs::path& path, std::string_view bytes) const try {
  const std::uint64_t needed = bytes.size() + kChecksumBytes;
  if (needed > limit_) return;
  make_folder(path.parent_path());
  const File counter(folder_ / "size", O_RDWR | O_CREAT);
  flock(counter.descriptor(), LOCK_EX);
  if (fs::exists(path)) return;
  std::uint64_t total = 0;
  if (pread(counter.descriptor(), &total, sizeof total, 0) <= 0 || total + needed > limit_)
    total = shrink_to((limit_ - needed) / 10 * 9);
  total += needed;
  counter.write({reinterpret_cast<const char*>(&total), sizeof total});
  const File draft(folder_ / "draft", O_WRONLY | O_CREAT | O_TRUNC);
  draft.write(bytes);
  draft.write(Digest().add(bytes).hex());
  fs::rename(folder_ / "draft", path);
} catch (const std::exception& error) {
  static std::once_flag once;
  std::call_once(once, [&] { warn("what a store gives is not cached: " + message_of(error)); });
}

void CachedStore::read(const StoredFile& file, std::uint64_t offset, std::span<char> bytes) const {
  if (limit_ == 0 || file.version.empty()) return store_.read(file, offset, bytes);
  const std::uint64_t end = offset + bytes.size();
  for (std::uint64_t at = offset; at < end;) {
    const std::uint64_t first = at / kBlockBytes;
    const std::uint64_t start = first * kBlockBytes;
    std::uint64_t count = std::min(end, start + kBlockBytes) - at;
    if (!read_block(path_of(file, first), at - start, bytes.subspan(at - offset, count))) {
      std::uint64_t next = first + 1;
      while (next * kBlockBytes < end && next - first < kBlocksInARequest &&
             access(path_of(file, next).c_str(), F_OK) != 0)
        ++next;
      std::string fetched(std::min(file.size, next * kBlockBytes) - start, '\0');
      store_.read(file, start, fetched);
      for (std::uint64_t block = first; block < next; ++block) {
        keep_block(path_of(file, block),
                   std::string_view(fetched).substr((block - first) * kBlockBytes, kBlockBytes));
      }
      count = fetched.copy(&bytes[at - offset], end - at, at - start);
    }
    at += count;
  }
}

void CachedStore::make_room_for_copy(std::uint64_t bytes) const {
  const std::vector<fs::path> entries{fs::directory_iterator(folder_ / "copies"), {}};
  for (const fs::path& entry : entries) {
    if (entry.extension() != ".lock") continue;
    if (bytes_below(folder_ / "copies") + bytes <= limit_) return;
    const File lock(entry, O_RDWR);
    if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) == 0)
      fs::remove_all(fs::path(entry).replace_extension());
  }
}

fs::path CachedStore::copy(const std::string& given) {
  const std::string address = given.substr(0, given.find_last_not_of('/') + 1);
  const std::optional<StoredFile> single = find(address);
  std::vector<StoredFile> files = single ? std::vector{*single} : list(address);
  if (files.empty()) throw Error(address, " does not exist; name a file or a folder in the store");
  std::uint64_t bytes = 0;
  for (const StoredFile& file : files) bytes += file.size;
  if (bytes > limit_) {
    throw Error(fmt::format(
        "{} has {:.3g} GB, and its reader needs a copy on this machine, but the store's cache_gb "
        "is {:.3g}; raise that",
        address, static_cast<double>(bytes) / 1e9, static_cast<double>(limit_) / 1e9));
  }
  const auto look_at = [&](std::size_t i) { files[i] = find(files[i].address).value_or(files[i]); };
  in_parallel(files.size(), look_at, kRequestsAtOnce);
  Digest identity;
  for (const StoredFile& file : files) identity.add(identity_of(file));

  const fs::path home = folder_ / "copies" / identity.hex();
  const fs::path copy = home / fs::path(address).filename();
  make_folder(home.parent_path());
  const File turn(folder_ / "copies/turn", O_RDWR | O_CREAT);
  flock(turn.descriptor(), LOCK_EX);
  flock(copies_in_use_.emplace_back(home.string() + ".lock", O_RDWR | O_CREAT).descriptor(),
        LOCK_SH);
  if (!fs::exists(home / ".whole") || bytes_below(home) != bytes) {
    make_room_for_copy(bytes);
    Activity activity("copying " + address, static_cast<std::int64_t>(bytes),
                      Activity::Unit::bytes);
    const auto fetch = [&](std::size_t i) {
      download(store_, files[i], copy.string() + files[i].address.substr(address.size()));
      activity.advance(static_cast<std::int64_t>(files[i].size));
    };
    in_parallel(files.size(), fetch, kRequestsAtOnce);
    syncfs(turn.descriptor());
    replace_file(home / ".whole", "");
  }
  give_true_name(copy, address);
  return copy;
}

}  // namespace trainyard::host
