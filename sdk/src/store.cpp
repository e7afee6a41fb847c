#include "trainyard/store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <random>

#include "trainyard/files.hpp"

namespace trainyard {
namespace {

namespace fs = std::filesystem;

std::function<const Store&(const std::string&)>& lookup() {
  static std::function<const Store&(const std::string&)> function;
  return function;
}

}  // namespace

void Store::write(const std::string& /*address*/, const fs::path& /*file*/) const {
  throw Error("this store can only be read");
}
void Store::remove(const std::string& address) const { Store::write(address, {}); }

bool is_remote(const fs::path& path) {
  const std::string_view text = path.native();
  const std::size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_");
  return end > 1 && end != std::string_view::npos &&
         (text.substr(end).starts_with("://") || text.substr(end).starts_with(":datasets/"));
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return is_remote(path) ? store_of(path).find(path).has_value() : is_regular_file(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  if (!is_remote(path)) return is_directory(path, ignored);
  return !is_file(path) && !store_of(path).list(path).empty();
}

const Store& store_of(const std::string& address) {
  if (!lookup()) throw Error("no store serves ", address);
  return lookup()(address);
}

void use_stores(std::function<const Store&(const std::string&)> function) {
  lookup() = std::move(function);
}

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  if (is_remote(path_)) {
    stored_ = store_of(path_).find(path_);
    if (!stored_) throw Error("cannot read ", path_.string(), ": the store has no such file");
    size_ = stored_->size;
    return;
  }
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    size_ = (piped_ = read_bytes(path_, SIZE_MAX / 4)).size();
    return;
  }
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw Error("cannot read ", path_.string(), ": ", std::strerror(errno));
  fstat(descriptor_, &status);
  size_ = status.st_size;
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::need(std::uint64_t offset, std::uint64_t count) const {
  if (offset <= size_ && count <= size_ - offset) return;
  throw Error(path_.string(), " is truncated: it has ", size_, " bytes, and ", count,
              " are needed at offset ", offset, "; copy it again");
}

void InputFile::read_into(std::uint64_t offset, std::span<char> bytes) const {
  need(offset, bytes.size());
  if (bytes.empty()) return;
  if (stored_) return store_of(path_).read(*stored_, offset, bytes);
  if (descriptor_ < 0) return void(piped_.copy(bytes.data(), bytes.size(), offset));
  for (std::uint64_t done = 0; done < bytes.size();) {
    const ssize_t got =
        pread(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0)
      throw Error("cannot read ", path_.string(), ": ",
                  got == 0 ? "it has shrunk" : std::strerror(errno));
    done += got;
  }
}

std::string InputFile::read(std::uint64_t offset, std::uint64_t count) const {
  need(offset, count);
  std::string bytes(count, '\0');
  read_into(offset, bytes);
  return bytes;
}

std::string InputFile::read_some(std::uint64_t offset, std::uint64_t count) const {
  return offset >= size_ ? std::string() : read(offset, std::min(count, size_ - offset));
}

void InputFile::for_each_piece(const std::function<void(std::string_view)>& visit) const {
  std::string piece(std::min<std::uint64_t>(size_, stored_ ? 8 << 20 : 1 << 20), '\0');
  for (std::uint64_t offset = 0; offset < size_; offset += piece.size()) {
    piece.resize(std::min(piece.size(), size_ - offset));
    read_into(offset, piece);
    visit(piece);
  }
}

void InputFile::copy_to(const fs::path& file) const {
  const fs::path draft = file.parent_path() / c10::str(".copy-", std::random_device()());
  std::error_code failed;
  create_directories(file.parent_path(), failed);
  std::ofstream out(draft, std::ios::binary);
  try {
    for_each_piece([&](std::string_view piece) { out << piece; });
    out.close();
    if (!out) throw MachineError("cannot write ", file.string(), ": ", std::strerror(errno));
    fs::rename(draft, file);
  } catch (...) {
    fs::remove(draft, failed);
    throw;
  }
}

}  // namespace trainyard
