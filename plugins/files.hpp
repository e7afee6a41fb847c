#pragma once

#include <filesystem>
#include <fstream>
#include <trainyard/error.hpp>

namespace trainyard {

/// Writes a file, and its folders. If that fails, an earlier file of that name stays as it was.
inline void write_whole_file(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::path partial = path.string() + ".partial";
  std::error_code error;
  create_directories(absolute(path).parent_path(), error);
  std::ofstream file(partial, std::ios::binary);
  file << bytes;
  file.close();
  if (file) return rename(partial, path);
  const std::string reason = std::generic_category().message(errno);
  remove(partial, error);
  throw Error("cannot write ", path.string(), ": ", reason);
}

}  // namespace trainyard
