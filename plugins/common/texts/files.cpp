#include "files.hpp"

#include <zlib.h>
#include <zstd.h>

#include <cstring>
#include <trainyard/error.hpp>
#include <trainyard/files.hpp>

namespace trainyard::texts {
namespace {

constexpr std::size_t kPiece = 1 << 20;

// Makes room for another piece after the first `size` bytes.
char* room_in(std::string& bytes, std::size_t size) {
  if (size > kMaxBytes) throw Error("it unpacks to more than 4 GiB; divide it into several files");
  bytes.resize(size + kPiece);
  return &bytes[size];
}

std::string gunzip(std::string& packed) {
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size())};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_streamp)> end(&stream, inflateEnd);
  std::string bytes;
  for (int status = Z_OK; status != Z_STREAM_END || stream.avail_in > 0;) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // Files that were joined.
    const std::size_t size = bytes.size();
    stream.next_out = reinterpret_cast<Bytef*>(room_in(bytes, size));
    stream.avail_out = kPiece;
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw Error("its gzip stream is truncated or damaged; copy it again");
    bytes.resize(bytes.size() - stream.avail_out);
  }
  return bytes;
}

std::string unzstd(const std::string& packed) {
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> stream(ZSTD_createDCtx(),
                                                                       ZSTD_freeDCtx);
  ZSTD_DCtx_setParameter(stream.get(), ZSTD_d_windowLogMax, 31);  // As `zstd --long=31` needs.
  ZSTD_inBuffer in{packed.data(), packed.size(), 0};
  std::string bytes;
  for (std::size_t status = 1; status != 0 || in.pos < in.size;) {
    const std::size_t size = bytes.size(), before = in.pos;
    ZSTD_outBuffer out{room_in(bytes, size), kPiece, 0};
    status = ZSTD_decompressStream(stream.get(), &out, &in);
    if (ZSTD_isError(status) != 0 || (out.pos == 0 && in.pos == before))
      throw Error("its zstd stream is truncated or damaged; copy it again");
    bytes.resize(size + out.pos);
  }
  return bytes;
}

}  // namespace

std::string read_unpacked(const std::filesystem::path& path) {
  std::string bytes = read_bytes(path, kMaxBytes);
  try {
    if (bytes.starts_with("\x1f\x8b")) return gunzip(bytes);
    if (bytes.starts_with("\x28\xb5\x2f\xfd") || bytes.starts_with("\x50\x2a\x4d\x18"))
      return unzstd(bytes);
  } catch (const Error& error) {
    throw Error(path.string(), ": ", error.what());
  }
  return bytes;
}

std::string read_unpacked_text(const std::filesystem::path& path) {
  return decode_text(read_unpacked(path), path);
}

void unify_line_ends(std::string& text) {
  std::size_t kept = text.find('\r');
  for (std::size_t at = kept; at < text.size();) {
    if (text[++at] != '\n') text[kept++] = '\n';
    const std::size_t end = std::min(text.find('\r', at), text.size());
    std::memmove(&text[kept], &text[at], end - at);
    kept += end - at;
    at = end;
  }
  text.resize(std::min(kept, text.size()));
}

void for_each_line(std::string_view text,
                   const std::function<void(std::string_view, std::int64_t)>& visit) {
  const char ending = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  for (std::int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find(ending));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (!trimmed(line).empty()) visit(trimmed(line), number);
  }
}

std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](unsigned char c) { return c > ' ' && c < 0x80; };
  for (std::size_t before = 0; before != text.size() && !text.empty();) {
    if (is_plain(text.front()) && is_plain(text.back())) break;
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00a0", "\ufeff"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

}  // namespace trainyard::texts
