#include "files.hpp"

#include <zlib.h>
#include <zstd.h>

#include <cstring>
#include <trainyard/error.hpp>
#include <trainyard/files.hpp>

namespace trainyard::texts {
namespace {

constexpr std::size_t kPiece = 1 << 20;

// Gathers what is unpacked into pieces that are full.
class Output {
 public:
  explicit Output(const Pieces& visit) : visit_(visit) {}

  char* end() { return &bytes_[size_]; }
  std::size_t room() const { return kPiece - size_; }
  void grow(std::size_t bytes) {
    if ((size_ += bytes) == kPiece) flush();
  }
  void flush() {
    if (size_ > 0) visit_({bytes_.data(), std::exchange(size_, 0)});
  }

 private:
  const Pieces& visit_;
  std::string bytes_ = std::string(kPiece, '\0');
  std::size_t size_ = 0;
};

[[noreturn]] void refuse(const InputFile& file, const char* kind) {
  throw Error(file.path().string(), ": its ", kind,
              " stream is truncated or damaged; copy it again");
}

void gunzip(const InputFile& file, Output& out) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_streamp)> end(&stream, inflateEnd);
  int status = Z_OK;
  file.for_each_piece([&](std::string_view packed) {
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream.avail_in = static_cast<uInt>(packed.size());
    do {
      if (status == Z_STREAM_END) inflateReset(&stream);  // Files that were joined.
      stream.next_out = reinterpret_cast<Bytef*>(out.end());
      stream.avail_out = static_cast<uInt>(out.room());
      status = inflate(&stream, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) refuse(file, "gzip");
      out.grow(out.room() - stream.avail_out);
    } while (stream.avail_in > 0 || (stream.avail_out == 0 && status != Z_STREAM_END));
  });
  if (status != Z_STREAM_END) refuse(file, "gzip");
}

void unzstd(const InputFile& file, Output& out) {
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> stream(ZSTD_createDCtx(),
                                                                       ZSTD_freeDCtx);
  ZSTD_DCtx_setParameter(stream.get(), ZSTD_d_windowLogMax, 31);  // As `zstd --long=31` needs.
  std::size_t status = 1;
  file.for_each_piece([&](std::string_view packed) {
    ZSTD_inBuffer in{packed.data(), packed.size(), 0};
    ZSTD_outBuffer room{};
    do {
      room = {out.end(), out.room(), 0};
      status = ZSTD_decompressStream(stream.get(), &room, &in);
      if (ZSTD_isError(status) != 0) refuse(file, "zstd");
      out.grow(room.pos);
    } while (in.pos < in.size || (room.pos == room.size && status != 0));
  });
  if (status != 0) refuse(file, "zstd");
}

bool is_gzip(const InputFile& file) { return file.read_some(0, 2) == "\x1f\x8b"; }

}  // namespace

bool is_packed(const InputFile& file) {
  const std::string start = file.read_some(0, 4);
  return is_gzip(file) || start == "\x28\xb5\x2f\xfd" || start == "\x50\x2a\x4d\x18";
}

void for_each_unpacked(const InputFile& file, const Pieces& visit) {
  if (!is_packed(file)) return file.for_each_piece(visit);
  Output out(visit);
  is_gzip(file) ? gunzip(file, out) : unzstd(file, out);
  out.flush();
}

std::string read_unpacked(const std::filesystem::path& path) {
  constexpr std::size_t kMostBytes = 0xffffffff;  // simdjson's own limit.
  std::string bytes;
  for_each_unpacked(InputFile(path), [&](std::string_view piece) {
    if (bytes.size() + piece.size() > kMostBytes)
      throw Error(path.string(), " holds more than 4 GiB; divide it into several files");
    bytes += piece;
  });
  return bytes;
}

std::string LineEnds::unify(std::string piece) {
  if (piece.empty()) return piece;
  if (std::exchange(follows_return_, piece.ends_with('\r')) && piece.starts_with('\n'))
    piece.erase(0, 1);
  std::size_t kept = piece.find('\r');
  for (std::size_t at = kept; at < piece.size();) {
    if (piece[++at] != '\n') piece[kept++] = '\n';
    const std::size_t end = std::min(piece.find('\r', at), piece.size());
    std::memmove(&piece[kept], &piece[at], end - at);
    kept += end - at;
    at = end;
  }
  piece.resize(std::min(kept, piece.size()));
  return piece;
}

Spooled spool_text(const std::filesystem::path& path) {
  Spool text;
  TextDecoder decoder(path, "UTF-8", /*checks_utf8=*/true);
  LineEnds ends;
  for_each_unpacked(InputFile(path), [&](std::string_view piece) {
    text.add(ends.unify(decoder.add(std::string(piece))));
  });
  decoder.finish();
  return text.finish();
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
