// The cache entry is the tokens as int32, and then their digest as 16 characters.
#include <ATen/Parallel.h>

#include <fstream>

#include "../../common/tokens/tokenizer.hpp"
#include "../file_lists.hpp"

namespace trainyard {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFileBytes = std::size_t{4} << 30;
constexpr std::size_t kPieceBytes = 1 << 20;
constexpr std::int64_t kDigestBytes = 16;

// Takes documents, tokenises many at a time, and writes their tokens in order.
class Writer {
 public:
  Writer(const fs::path& path, const tokens::Tokenizer& tokenizer)
      : path_(path),
        file_(path, std::ios::binary),
        tokenizer_(tokenizer),
        ending_(tokenizer.suffix()) {
    const auto eos = tokenizer.id_of(tokenizer.eos());
    if (eos && (ending_.empty() || ending_.back() != *eos)) ending_.push_back(*eos);
  }

  void add(std::string_view document) {
    if (document.find_first_not_of(" \t\n") == std::string_view::npos) return;
    for (bool first = true; !document.empty(); first = false) {
      const std::string_view piece = document.substr(0, piece_size(document));
      document.remove_prefix(piece.size());
      pieces_.push_back({std::string(piece), first, document.empty()});
      if ((waiting_ += piece.size()) > 32 * kPieceBytes) flush();
    }
  }

  void close() {
    flush();
    file_ << digest_.hex();
    file_.close();
    if (!file_)
      throw Error("cannot write ", path_.string(), ": ", std::strerror(errno),
                  "; make room, or set TRAINYARD_CACHE");
  }

 private:
  struct Piece {
    std::string text;
    bool first;
    bool last;
    std::vector<std::int32_t> ids;
  };

  // A long document is cut after a line end or, failing that, between two characters.
  static std::size_t piece_size(std::string_view text) {
    if (text.size() <= kPieceBytes) return text.size();
    std::size_t end = text.rfind('\n', kPieceBytes) + 1;
    if (end > 0) return end;
    for (end = kPieceBytes; end > kPieceBytes - 3 && (text[end] & 0xc0) == 0x80;) --end;
    return end;
  }

  void flush() {
    at::parallel_for(0, std::ssize(pieces_), 1, [&](std::int64_t begin, std::int64_t end) {
      for (Piece& piece : std::span(pieces_).subspan(begin, end - begin)) {
        const auto append = [&](const std::vector<std::int64_t>& ids) {
          piece.ids.insert(piece.ids.end(), ids.begin(), ids.end());
        };
        if (piece.first) append(tokenizer_.prefix());
        append(tokenizer_.encode(tokens::Text().add(piece.text, 0)).ids);
        if (piece.last) append(ending_);
      }
    });
    for (const Piece& piece : pieces_) {
      const std::string_view bytes(reinterpret_cast<const char*>(piece.ids.data()),
                                   piece.ids.size() * sizeof(std::int32_t));
      digest_.add(bytes);
      file_ << bytes;
    }
    pieces_.clear();
    waiting_ = 0;
  }

  fs::path path_;
  std::ofstream file_;
  const tokens::Tokenizer& tokenizer_;
  std::vector<std::int64_t> ending_;
  std::vector<Piece> pieces_;
  std::size_t waiting_ = 0;
  Digest digest_;
};

class Text final : public Dataset {
 public:
  struct Options : tokens::TokenizerOptions {
    std::vector<fs::path> files;
    std::optional<std::string> source;
    std::string field = "text";
    std::string documents = "files";
    std::int64_t length = 0;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "Documents, tokenised once into the cache, joined by the end-of-text token, and cut into "
        "windows.");
    spec.output("ids", "int64 [length]. A window starts with the last token of the one before it.");
    spec.output("labels", "The same, with -100 for the first and beyond the end of the text.");
    spec.option("files", &Options::files, "Plain text: files, folders of them, or patterns.");
    spec.option("documents", &Options::documents,
                "What makes a document in them; blank lines divide paragraphs.")
        .one_of({"files", "paragraphs", "lines"});
    spec.option("source", &Options::source,
                "In place of `files`: a dataset with a document in each sample.")
        .names(Kind::dataset);
    spec.option("field", &Options::field, "Its field with the text.");
    spec.option("length", &Options::length, "The tokens of a window.").required().at_least(2);
    tokens::TokenizerOptions::describe(spec);
    spec.check([](const Options& options) {
      if (options.files.empty() != options.source.has_value())
        throw OptionError("files", "give either `files` or `source`");
    });
  }

  Text(const Options& options, Context& context) : length_(options.length) {
    const tokens::Tokenizer tokenizer(options, context);
    vocabulary_ = tokenizer.size();
    const std::vector<fs::path> files = list_files(options.files, {".txt", ".md"});
    const Dataset* source = options.source ? &context.dataset(*options.source) : nullptr;

    std::string key = c10::str("text/1 ", Digest().add(tokenizer.files().tokenizer).hex(), " ",
                               tokenizer.eos(), " ", options.documents);
    for (const fs::path& file : files) key += " " + file_stamp(file);
    if (source != nullptr)
      key += c10::str(" ", options.field, " ", source->fingerprint(), " ", source->size(), " ",
                      probe(*source, options.field));
    map(make_cached(key, [&](const fs::path& draft) {
      context.log(Severity::info, "tokenising; the next start will find the tokens in the cache");
      Writer writer(draft, tokenizer);
      for (const fs::path& file : files) add_file(writer, file, options.documents);
      for (std::int64_t i = 0; source != nullptr && i < source->size(); ++i)
        writer.add(text_of(*source, i, options.field));
      writer.close();
    }));
  }

  std::int64_t size() const override {
    return (std::max<std::int64_t>(1, tokens_.numel()) + length_ - 3) / (length_ - 1);
  }
  Value info() const override {
    return Value::table({{"vocab_size", vocabulary_}, {"tokens", tokens_.numel()}});
  }
  std::string fingerprint() const override { return digest_; }

  Fields get(std::int64_t index, Random& /*random*/) const override {
    const at::Tensor window =
        tokens_.slice(0, index * (length_ - 1), index * (length_ - 1) + length_).to(at::kLong);
    const std::int64_t missing = length_ - window.numel();
    return {{"ids", at::constant_pad_nd(window, {0, missing})},
            {"labels", at::constant_pad_nd(window.slice(0, 1), {1, missing}, -100)}};
  }

 private:
  static std::string text_of(const Dataset& source, std::int64_t index, const std::string& name) {
    Random random = Random().fork(index);
    const Fields sample = source.get(index, random);
    const Field* field = sample.find(name);
    if (field != nullptr && field->is_text()) return field->text();
    const Field* place = sample.find("place");
    throw Error(place != nullptr && place->is_text() ? place->text() : c10::str("sample ", index),
                " has no text in '", name, "', only ", sample.summary(), "; set `field`");
  }

  // A fingerprint does not tell one split of a dataset from another, but a few samples do.
  static std::string probe(const Dataset& source, const std::string& field) {
    Digest digest;
    for (std::int64_t i = 0; i < 16; ++i)
      digest.add(text_of(source, i * (source.size() - 1) / 15, field));
    return digest.hex();
  }

  static void add_file(Writer& writer, const fs::path& file, const std::string& documents) {
    std::string text = read_text(file, kMaxFileBytes);
    std::size_t kept = 0;  // Every line end becomes \n.
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
    }
    text.resize(kept);
    if (documents == "files") return writer.add(text);
    const std::string_view divider = documents == "lines" ? "\n" : "\n\n";
    for (std::size_t at = 0; (at = text.find_first_not_of('\n', at)) != std::string::npos;) {
      const std::size_t end = std::min(text.find(divider, at), text.find_last_not_of('\n') + 1);
      writer.add(std::string_view(text).substr(at, end - at));
      at = end;
    }
  }

  void map(const fs::path& file) {
    const auto size = static_cast<std::int64_t>(file_size(file));
    if (size < kDigestBytes || size % 4 != 0)
      throw Error(file.string(), " in the cache is damaged; remove it");
    const at::Tensor bytes = at::from_file(file.string(), /*shared=*/false, size, at::kByte);
    tokens_ = bytes.narrow(0, 0, size - kDigestBytes).view(at::kInt);
    digest_.assign(static_cast<const char*>(bytes.const_data_ptr()) + size - kDigestBytes,
                   kDigestBytes);
    if (digest_.find_first_not_of("0123456789abcdef") != std::string::npos)
      throw Error(file.string(), " in the cache is truncated; remove it");
  }

  std::int64_t length_;
  std::int64_t vocabulary_ = 0;
  at::Tensor tokens_;
  std::string digest_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, text, trainyard::Text)
