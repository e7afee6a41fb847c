// The file holds the tokens as int32, padded to an even number, then the marks, and an Ending.
#include "token_file.hpp"

#include <ATen/Parallel.h>

namespace trainyard {
namespace {

constexpr std::size_t kPieceBytes = 1 << 20;

struct Ending {
  std::int64_t tokens = 0;
  Mark spelt;
  std::array<char, 16> digest{};
};

// A long document is cut after a line end or, failing that, between two characters.
std::size_t piece_size(std::string_view text) {
  if (text.size() <= kPieceBytes) return text.size();
  std::size_t end = text.rfind('\n', kPieceBytes) + 1;
  if (end > 0) return end;
  for (end = kPieceBytes; end > kPieceBytes - 3 && (text[end] & 0xc0) == 0x80;) --end;
  return end;
}

}  // namespace

TokenWriter::TokenWriter(const std::filesystem::path& path, const tokens::Tokenizer& tokenizer)
    : path_(path),
      file_(path, std::ios::binary),
      tokenizer_(tokenizer),
      ending_(tokenizer.suffix()) {
  const auto eos = tokenizer.id_of(tokenizer.eos());
  if (eos && (ending_.empty() || ending_.back() != *eos)) ending_.push_back(*eos);
}

void TokenWriter::add(std::string_view document, std::int64_t source, std::int64_t line) {
  if (document.find_first_not_of(" \t\n") == std::string_view::npos) return;
  for (bool first = true; !document.empty(); first = false) {
    const std::string_view piece = document.substr(0, piece_size(document));
    document.remove_prefix(piece.size());
    pieces_.push_back({std::string(piece), {0, source, line}, first, document.empty()});
    line += std::ranges::count(piece, '\n');
    if ((waiting_ += piece.size()) > 32 * kPieceBytes) flush();
  }
}

void TokenWriter::put(const void* data, std::size_t size) {
  if (file_.write(static_cast<const char*>(data), static_cast<std::streamsize>(size))) return;
  throw MachineError("cannot write to the cache in ", path_.parent_path().string(), ": ",
                     std::strerror(errno),
                     "; make room there, or set TRAINYARD_CACHE to another folder");
}

void TokenWriter::flush() {
  at::parallel_for(0, std::ssize(pieces_), 1, [&](std::int64_t begin, std::int64_t end) {
    for (Piece& piece : std::span(pieces_).subspan(begin, end - begin)) {
      const auto append = [&](const std::vector<std::int64_t>& ids) {
        piece.ids.insert(piece.ids.end(), ids.begin(), ids.end());
      };
      if (piece.first) append(tokenizer_.prefix());
      const tokens::Encoding encoded = tokenizer_.encode(tokens::Text().add(piece.text, 0));
      append(encoded.ids);
      piece.spelt = encoded.spelt;
      if (piece.last) append(ending_);
      written(std::ssize(piece.text));
    }
  });
  for (const Piece& piece : pieces_) {
    marks_.push_back({count_, piece.mark.source, piece.mark.line});
    if (piece.spelt && spelt_.token < 0) {
      const std::string before =
          piece.text.substr(0, piece.text.find(tokenizer_.spelling(*piece.spelt)));
      spelt_ = {*piece.spelt, piece.mark.source,
                piece.mark.line + std::ranges::count(before, '\n')};
    }
    count_ += std::ssize(piece.ids);
    digest_.add(piece.ids.data(), piece.ids.size() * sizeof(std::int32_t));
    put(piece.ids.data(), piece.ids.size() * sizeof(std::int32_t));
  }
  pieces_.clear();
  waiting_ = 0;
}

void TokenWriter::close() {
  flush();
  const std::int32_t padding = 0;
  put(&padding, count_ % 2 * sizeof padding);
  put(marks_.data(), marks_.size() * sizeof(Mark));
  Ending ending{count_, spelt_};
  digest_.hex().copy(ending.digest.data(), ending.digest.size());
  put(&ending, sizeof ending);
  file_.flush();
  put(&ending, 0);  // For the error, if that failed.
}

TokenFile::TokenFile(const std::filesystem::path& path) {
  const auto size = static_cast<std::int64_t>(file_size(path));
  const at::Tensor bytes = at::from_file(path.string(), /*shared=*/false, size, at::kByte);
  const auto* start = static_cast<const char*>(bytes.const_data_ptr());
  const auto* ending = reinterpret_cast<const Ending*>(start + size) - 1;
  tokens = bytes.view(at::kInt).narrow(0, 0, ending->tokens);
  marks = {reinterpret_cast<const Mark*>(start + (ending->tokens + 1) / 2 * 8),
           reinterpret_cast<const Mark*>(ending)};
  spelt = ending->spelt;
  digest.assign(ending->digest.begin(), ending->digest.end());
}

}  // namespace trainyard
