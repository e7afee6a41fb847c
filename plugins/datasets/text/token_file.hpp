// The entry of the cache that holds a dataset's tokens.
#pragma once

#include <fstream>

#include "../../common/tokens/tokenizer.hpp"

namespace trainyard {

/// Where a document, or a piece of a long one, begins.
struct Mark {
  std::int64_t token = 0;
  std::int64_t source = 0;  // The number of its file, or of its sample.
  std::int64_t line = 0;
};

/// Takes documents, tokenises many at a time, and writes their tokens in order.
class TokenWriter {
 public:
  TokenWriter(const std::filesystem::path& path, const tokens::Tokenizer& tokenizer);

  /// `written` is told the size in bytes of each piece of text that is done.
  std::function<void(std::int64_t)> written = [](std::int64_t /*bytes*/) {};

  void add(std::string_view document, std::int64_t source, std::int64_t line);
  void close();

 private:
  struct Piece {
    std::string text;
    Mark mark;
    bool first;
    bool last;
    std::vector<std::int32_t> ids;
    std::optional<std::int64_t> spelt;
  };

  void flush();
  void put(const void* data, std::size_t size);

  std::filesystem::path path_;
  std::ofstream file_;
  const tokens::Tokenizer& tokenizer_;
  std::vector<std::int64_t> ending_;
  std::vector<Piece> pieces_;
  std::vector<Mark> marks_;
  Mark spelt_{-1};
  std::int64_t count_ = 0;
  std::size_t waiting_ = 0;
  Digest digest_;
};

/// Such a file, mapped into memory.
struct TokenFile {
  explicit TokenFile(const std::filesystem::path& path);

  at::Tensor tokens;  // int32 [count]
  std::span<const Mark> marks;
  /// Where the text spells a special token, whose id is its `token`. That is -1 if it never does.
  Mark spelt;
  std::string digest;  // Of the tokens.
};

}  // namespace trainyard
