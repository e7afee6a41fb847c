#include "trainyard/files.hpp"

#include <dlfcn.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "stamps.hpp"
#include "trainyard/error.hpp"

namespace trainyard {

namespace fs = std::filesystem;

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
  if (bytes.starts_with("\x1f\x8b"))
    throw Error(path.string(), " is compressed with gzip; decompress it, as with gunzip");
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

fs::path installation_path() {
  static const char here = 0;
  Dl_info library{};
  dladdr(&here, &library);
  return fs::canonical(library.dli_fname).parent_path().parent_path();
}

}  // namespace trainyard
