// An index holds the rows of those files that are small or cannot be read at random, then a
// Location for each row of all files, and the survey as its footer.
#include "row_index.hpp"

#include <trainyard/activity.hpp>
#include <trainyard/samples.hpp>

namespace trainyard {
namespace {

namespace fs = std::filesystem;

struct Location {
  std::uint64_t offset;  // In its file, or in the index.
  std::int64_t line;
  std::uint32_t size;
  std::uint32_t hash;
};

std::uint32_t hash_of(std::string_view json) { return static_cast<std::uint32_t>(key_of(json)); }

bool holds_fraction(simdjson::dom::element value) {
  if (!value.is_array()) return value.is_number() && !value.is_int64();
  for (const auto item : value.get_array()) {  // NOLINT(readability-use-anyofallof): no range.
    if (holds_fraction(item)) return true;
  }
  return false;
}

bool mentions_tools(std::string_view json) {
  for (std::size_t at = 0; (at = json.find('"', at)) != std::string_view::npos;) {
    const std::string_view rest = json.substr(++at);
    for (const std::string_view word : {"tool", "function", "observation", "ipython"}) {
      if (rest.size() >= word.size() && (rest[0] | 0x20) == word[0] &&
          texts::lowered(rest.substr(0, word.size())) == word)
        return true;
    }
  }
  return false;
}

class Survey {
 public:
  void add(std::string_view json, std::int64_t row) {
    digest_.add(json);
    mentions_tools_ = mentions_tools_ || mentions_tools(json);
    try {
      texts::visit_members(json, [&](std::string_view key, std::string_view value) {
        auto known = keys_.find(key);
        Tally& tally = (known != keys_.end() ? known : keys_.emplace(key, Tally()).first)->second;
        try {
          tally.fraction |= !value.empty() && holds_fraction(texts::parse_member(key, value));
        } catch (const Error&) {
          tally.add_fault(row);
        }
      });
    } catch (const Error&) {
      rows_.add_fault(row);
    }
  }

  Value save() const {
    Value::Table keys;
    for (const auto& [key, tally] : keys_) keys.emplace_back(key, tally.save());
    return Value::table({{"digest", digest_.hex()},
                         {"mentions_tools", mentions_tools_},
                         {"malformed", rows_.save()},
                         {"keys", Value::table(std::move(keys))}});
  }

 private:
  struct Tally {
    std::int64_t count = 0;
    std::int64_t first = 0;
    bool fraction = false;

    void add_fault(std::int64_t row) { first = count++ == 0 ? row : first; }
    Value save() const {
      return Value::table({{"count", count}, {"first", first}, {"fraction", fraction}});
    }
  };

  Digest digest_;
  bool mentions_tools_ = false;
  Tally rows_;
  std::map<std::string, Tally, std::less<>> keys_;
};

void write_index(const std::vector<fs::path>& paths, texts::Spool& index) {
  const bool are_small = !texts::are_large(paths);
  PagedVector<Location> entries;
  Survey survey;
  Value::List files;
  for (const fs::path& path : paths) {
    const InputFile file(path);
    const bool is_packed = texts::is_packed(file);
    Activity activity("indexing " + path.filename().string(),
                      static_cast<std::int64_t>(is_packed ? 0 : file.size()),
                      Activity::Unit::bytes);
    TextDecoder decoder(path, "UTF-8", /*checks_utf8=*/true);
    const auto is_copied = [&] { return are_small || is_packed || !decoder.plain_from(); };
    texts::RowFinder finder(path, [&](const texts::RowFinder::Row& row) {
      if (row.json.size() > UINT32_MAX)
        throw Error(path.string(), ":", row.line, ": this row has more than 4 GiB; divide it");
      survey.add(row.json, std::ssize(entries));
      entries.push_back(
          {is_copied() ? index.add(row.json) : row.offset + decoder.plain_from().value_or(0),
           row.line, static_cast<std::uint32_t>(row.json.size()), hash_of(row.json)});
    });
    texts::for_each_unpacked(file, [&](std::string_view piece) {
      finder.add(decoder.add(std::string(piece)));
      activity.advance(std::ssize(piece));
    });
    decoder.finish();
    finder.finish();
    files.push_back(Value::table({{"end", entries.size()}, {"is_copied", is_copied()}}));
  }
  Value footer = survey.save();
  footer.set("files", Value::list(std::move(files)));
  footer.set("entries", index.add_numbers<Location>(entries));
  index.add_footer(to_json(footer));
}

}  // namespace

RowIndex::RowIndex(std::vector<fs::path> files)
    : files_(std::move(files)),
      index_(texts::spool_index(files_, "json/1", std::bind_front(write_index, std::cref(files_)))),
      survey_(parse_json(texts::footer_of(index_))),
      entries_(index_.bytes.data() + survey_["entries"].as_integer()) {
  for (const Value& file : survey_["files"].items()) {
    ends_.push_back(file["end"].as_integer());
    are_copied_.push_back(file["is_copied"] == true);
  }
}

RowIndex::Row RowIndex::read(std::int64_t index) const {
  Location entry{};
  peek_bytes(&entry, entries_ + index * sizeof entry, sizeof entry);
  const std::size_t number = std::ranges::upper_bound(ends_, index) - ends_.begin();
  Row row{std::string(entry.size + simdjson::SIMDJSON_PADDING, '\0'), &files_[number], entry.line};
  row.json.resize(entry.size);
  if (are_copied_[number]) {
    peek_bytes(row.json.data(), &index_.bytes[entry.offset], entry.size);
    return row;
  }
  try {
    const InputFile file(*row.file);
    if (entry.offset + entry.size <= file.size()) file.read_into(entry.offset, row.json);
  } catch (const Error& error) {
    throw MachineError(error.what());  // The row is not to blame.
  }
  if (hash_of(row.json) != entry.hash)
    throw MachineError(row.file->string(), " has changed since the run began; restore it");
  return row;
}

}  // namespace trainyard
