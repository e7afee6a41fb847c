#include "system/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <regex>

#include "trainyard/digest.hpp"
#include "trainyard/store.hpp"

namespace trainyard::host {
namespace {

std::mutex names_mutex;

std::map<std::string, std::string>& true_names() {
  static auto* const names = new std::map<std::string, std::string>;
  return *names;
}

}  // namespace

File::File(fs::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail((flags & O_ACCMODE) == O_RDONLY ? "read" : "write");
}

File::~File() { ::close(descriptor_); }

void File::fail(const char* action) const {
  const char* cause = std::strerror(errno);
  throw Error("cannot ", action, " ", shown(path_), ": ", cause);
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
  if (is_remote(path))
    throw Error("cannot create ", path.string(),
                ", which is in a store; name a folder on this machine");
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Error("cannot create the folder ", shown(path), ": ", error.message());
}

void sync_path(const fs::path& path) { File(path, O_RDONLY).sync(); }

std::string digest_file(const fs::path& path, std::size_t limit) {
  const InputFile file(path);
  Digest digest;
  if (limit < file.size()) return digest.add(file.read(0, limit)).hex();
  file.for_each_piece([&](std::string_view piece) { digest.add(piece); });
  return digest.hex();
}

std::string random_word() {
  return Digest().add(std::to_string(std::random_device()())).hex().substr(0, 8);
}

void refuse_mistyped_address(const std::string& path) {
  static const std::regex address("(s3|gs):/+(.*)", std::regex::icase);
  const std::string start = path.substr(0, 200);
  std::smatch match;
  if (is_remote(path) || !std::regex_match(start, match, address)) return;
  throw Error(path, " is no address; did you mean ", path[1] == '3' ? "s3" : "gs", "://",
              match.str(2), "?");
}

fs::path absolute_path(const std::string& path) {
  refuse_mistyped_address(path);
  if (is_remote(path)) return path;
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) return home + path.substr(1);
  // ".." stays, since it does not undo a link.
  fs::path result;
  for (const fs::path& part : fs::absolute(path)) {
    if (part != "." && !part.empty()) result /= part;
  }
  return result;
}

void give_true_name(const fs::path& folder, const std::string& address) {
  const std::scoped_lock lock(names_mutex);
  true_names()[folder.string() + "/"] = address;
}

std::string true_name(const fs::path& path) {
  const std::scoped_lock lock(names_mutex);
  for (const auto& [folder, address] : true_names()) {
    if ((path.string() + "/").starts_with(folder))
      return address + path.string().substr(folder.size() - 1);
  }
  return path;
}

std::string shown(const fs::path& path) { return shortened(true_name(path)); }

std::string shortened(const fs::path& path) {
  std::error_code ignored;
  const std::string here = fs::current_path(ignored).string() + "/";
  const std::string& text = path.native();
  return here.size() > 1 && text.starts_with(here) ? text.substr(here.size()) : text;
}

}  // namespace trainyard::host
