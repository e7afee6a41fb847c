// Whole-file operations whose errors name the file and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace trainyard::host {

namespace fs = std::filesystem;

/// An open file descriptor.
class File {
 public:
  File(fs::path path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  /// Returns the bytes read; fewer than `size` only at the end.
  std::size_t read(char* data, std::size_t size) const;
  void write(std::string_view bytes) const;
  void sync() const;

 private:
  [[noreturn]] void fail(const char* action) const;
  fs::path path_;
  int descriptor_;
};

/// Leaves either the old contents or the new, whenever the process or the machine stops.
void replace_file(const fs::path& path, std::string_view contents);
void make_folder(const fs::path& path);
/// Flushes a file or a folder's entries to the disk.
void sync_path(const fs::path& path);
/// The checksum of the first `limit` bytes.
std::string digest_file(const fs::path& path, std::size_t limit = SIZE_MAX);
/// With a leading ~ expanded, and absolute.
fs::path absolute_path(const std::string& path);
/// Relative to the working directory if it lies inside; for messages.
std::string shown(const fs::path& path);

}  // namespace trainyard::host
