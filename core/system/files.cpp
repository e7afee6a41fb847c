#include "system/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "trainyard/digest.hpp"
#include "trainyard/error.hpp"

namespace trainyard::host {

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail((flags & O_ACCMODE) == O_RDONLY ? "read" : "write");
}

File::~File() { ::close(descriptor_); }

void File::fail(const char* action) const {
  const char* cause = std::strerror(errno);
  throw Error("cannot ", action, " ", shown(path_), ": ", cause);
}

std::size_t File::read(char* data, std::size_t size) const {
  std::size_t done = 0;
  while (done < size) {
    const ssize_t count = ::read(descriptor_, data + done, size - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read");
    if (count > 0) done += count;
  }
  return done;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

void File::sync() const {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail("write");
}

void replace_file(const fs::path& path, std::string_view contents) {
  const fs::path partial = path.string() + ".partial";
  {
    const File file(partial, O_WRONLY | O_CREAT | O_TRUNC);
    file.write(contents);
    file.sync();
  }
  fs::rename(partial, path);
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Error("cannot create the folder ", shown(path), ": ", error.message());
}

void sync_path(const fs::path& path) { File(path, O_RDONLY).sync(); }

std::string digest_file(const fs::path& path, std::size_t limit) {
  const File file(path, O_RDONLY);
  Digest digest;
  std::vector<char> chunk(1 << 18);
  while (const std::size_t count = file.read(chunk.data(), std::min(chunk.size(), limit))) {
    digest.add(chunk.data(), count);
    limit -= count;
  }
  return digest.hex();
}

fs::path absolute_path(const std::string& path) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) return home + path.substr(1);
  // ".." stays, since it does not undo a link.
  fs::path result;
  for (const fs::path& part : fs::absolute(path)) {
    if (part != "." && !part.empty()) result /= part;
  }
  return result;
}

std::string shown(const fs::path& path) {
  std::error_code ignored;
  const std::string here = fs::current_path(ignored).string() + "/";
  const std::string text = path.string();
  return here.size() > 1 && text.starts_with(here) ? text.substr(here.size()) : text;
}

}  // namespace trainyard::host
