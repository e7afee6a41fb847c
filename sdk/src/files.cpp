#include "trainyard/files.hpp"

#include <dlfcn.h>
#include <iconv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>

#include "trainyard/digest.hpp"
#include "trainyard/error.hpp"

namespace trainyard {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChecksumBytes = 16;

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

OpenFile open_file(const fs::path& path, const char* mode) {
  return {std::fopen(path.c_str(), mode), std::fclose};
}

}  // namespace

std::string read_bytes(const fs::path& path, std::size_t limit) {
  const OpenFile file = open_file(path, "rbe");
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    throw Error("cannot read ", path.string(), ": ", std::strerror(errno));
  std::string bytes;
  // A pipe has no size, so this reads until the end comes.
  for (std::size_t size = 0, room = status.st_size + 1; room - 1 <= limit;
       room = std::min(2 * room, limit) + 1) {
    bytes.resize(room);
    size += std::fread(bytes.data() + size, 1, room - size, file.get());
    if (std::ferror(file.get()) != 0)
      throw Error("cannot read ", path.string(), ": ", std::strerror(errno));
    if (size > limit) break;
    if (size == room) continue;
    bytes.resize(size);
    return bytes;
  }
  throw Error(path.string(), " is larger than the limit of ", limit >> 20, " MiB");
}

std::string read_text(const fs::path& path, std::size_t limit, const std::string& encoding) {
  std::string bytes = read_bytes(path, limit);
  std::string from = encoding;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) from = "UTF-16";
  if (bytes.starts_with("\xef\xbb\xbf")) {
    from = "UTF-8";
    bytes.erase(0, 3);
  }
  if (from == "UTF-8" && bytes.find('\0') != std::string::npos) {
    throw Error(path.string(),
                " is not text, or is UTF-16 with no byte-order mark; save it as UTF-8");
  }
  iconv_t converter = iconv_open("UTF-8", from.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw Error("the encoding '", from, "' is unknown; `iconv -l` lists them");
  std::string text(bytes.size() * (from == "UTF-8" ? 1 : 3), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left == 0) return text;
  throw Error(path.string(), ":", std::ranges::count(text, '\n') + 1, ": this line is not valid ",
              from, "; save the file as UTF-8");
}

fs::path cache_path(std::string_view key) {
  for (const auto& [variable, below] : {std::pair("TRAINYARD_CACHE", ""),
                                        {"XDG_CACHE_HOME", "trainyard"},
                                        {"HOME", ".cache/trainyard"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != 0)
      return fs::path(folder) / below / Digest().add(key).hex();
  }
  return fs::absolute(".cache/trainyard") / Digest().add(key).hex();
}

fs::path make_cached(std::string_view key, const std::function<void(const fs::path&)>& write) {
  fs::path file = cache_path(key);
  std::error_code ignored;
  if (fs::exists(file, ignored)) return file;
  fs::create_directories(file.parent_path(), ignored);
  const OpenFile lock = open_file(file.string() + ".lock", "ae");
  if (!lock)
    throw Error("cannot write to ", file.parent_path().string(), ": ", std::strerror(errno),
                "; set TRAINYARD_CACHE to another folder");
  const bool alone = flock(fileno(lock.get()), LOCK_EX) == 0;
  if (fs::exists(file)) return file;
  // Under the lock one name will do, so that what a killed process left is overwritten.
  const fs::path draft = c10::str(file.string(), ".draft", alone ? 0 : std::random_device()());
  try {
    write(draft);
  } catch (...) {
    fs::remove(draft, ignored);
    throw;
  }
  if (const OpenFile written = open_file(draft, "rbe")) fsync(fileno(written.get()));
  fs::rename(draft, file);
  fs::remove(file.string() + ".lock", ignored);
  return file;
}

fs::path installation_path() {
  static const char here = 0;
  Dl_info library{};
  dladdr(&here, &library);
  return fs::canonical(library.dli_fname).parent_path().parent_path();
}

std::string file_stamp(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    throw Error("cannot read ", path.string(), ": ", std::strerror(errno));
  return c10::str(fs::canonical(path).string(), " ", status.st_size, " ", status.st_mtim.tv_sec,
                  ".", status.st_mtim.tv_nsec, " ", status.st_ctim.tv_sec, ".",
                  status.st_ctim.tv_nsec);
}

std::optional<std::string> read_cached(std::string_view key) try {
  std::string contents = read_bytes(cache_path(key), SIZE_MAX / 4);
  if (contents.size() < kChecksumBytes) return std::nullopt;
  const std::string checksum = contents.substr(contents.size() - kChecksumBytes);
  contents.resize(contents.size() - kChecksumBytes);
  if (checksum != Digest().add(key).add(contents).hex()) return std::nullopt;
  return contents;
} catch (const Error&) {
  return std::nullopt;
}

bool write_cached(std::string_view key, std::string_view contents) {
  const fs::path file = cache_path(key);
  const fs::path draft = c10::str(file.string(), ".", std::random_device()());
  std::error_code failed;
  fs::create_directories(file.parent_path(), failed);
  std::ofstream out(draft, std::ios::binary);
  out << contents << Digest().add(key).add(contents).hex();
  out.close();
  if (out) fs::rename(draft, file, failed);
  if (out && !failed) return true;
  fs::remove(draft, failed);
  return false;
}

}  // namespace trainyard
