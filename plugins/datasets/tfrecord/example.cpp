#include "example.hpp"

#include <trainyard/literals.hpp>
#include "../../common/records/framing.hpp"
#include "../../common/records/protobuf.hpp"

namespace trainyard::tfrecord {
namespace {

using protobuf::Entry;

// A repeated field of numbers may come packed, or one by one.
class Numbers {
 public:
  void add_floats(const Entry& entry) { floats_ += entry.bytes; }
  void add_integers(const Entry& entry) {
    if (entry.is_varint) integers_.push_back(static_cast<std::int64_t>(entry.integer));
    for (std::string_view rest = entry.bytes; !rest.empty();)
      integers_.push_back(static_cast<std::int64_t>(protobuf::take_varint(rest)));
  }

  at::Tensor tensor() const {
    if (floats_.size() % sizeof(float) != 0) throw Error("a list of floats is cut short");
    return floats_.empty() ? at::tensor(integers_, at::kLong)
                           : bytes_tensor(floats_).view(at::kFloat);
  }

 private:
  std::string floats_;
  std::vector<std::int64_t> integers_;
};

void for_field(std::string_view message, std::uint64_t number,
               const std::function<void(const Entry&)>& visit) {
  protobuf::for_each(message, [&](const Entry& entry) {
    if (entry.number == number) visit(entry);
  });
}

Feature parse_feature(std::string_view message) {
  Feature feature;
  Numbers numbers;
  for_field(message, 1, [&](const Entry& list) {
    for_field(list.bytes, 1, [&](const Entry& item) { feature.strings.push_back(item.bytes); });
  });
  for_field(message, 2, [&](const Entry& list) {
    for_field(list.bytes, 1, std::bind_front(&Numbers::add_floats, &numbers));
  });
  for_field(message, 3, [&](const Entry& list) {
    for_field(list.bytes, 1, std::bind_front(&Numbers::add_integers, &numbers));
  });
  if (feature.strings.empty()) feature.numbers = numbers.tensor();
  return feature;
}

}  // namespace

std::map<std::string, Feature> parse_example(std::string_view message) {
  std::map<std::string, Feature> features;
  for_field(message, 1, [&](const Entry& all) {
    for_field(all.bytes, 1, [&](const Entry& pair) {
      std::string name;
      for_field(pair.bytes, 1, [&](const Entry& key) { name = key.bytes; });
      for_field(pair.bytes, 2,
                [&](const Entry& value) { features[name] = parse_feature(value.bytes); });
    });
  });
  return features;
}

at::Tensor parse_tensor(std::string_view message) {
  static const std::map<std::uint64_t, at::ScalarType> types{
      {1, at::kFloat}, {2, at::kDouble}, {3, at::kInt},       {4, at::kByte}, {5, at::kShort},
      {6, at::kChar},  {9, at::kLong},   {14, at::kBFloat16}, {19, at::kHalf}};
  auto type = types.end();
  std::vector<std::int64_t> shape;
  std::string_view content;
  Numbers numbers;
  protobuf::for_each(message, [&](const Entry& entry) {
    if (entry.number == 1) type = types.find(entry.integer);
    if (entry.number == 4) content = entry.bytes;
    if (entry.number == 5) numbers.add_floats(entry);
    if (entry.number == 7 || entry.number == 10) numbers.add_integers(entry);
    if (entry.number != 2) return;
    for_field(entry.bytes, 2, [&](const Entry& dimension) {
      shape.push_back(0);
      for_field(dimension.bytes, 1,
                [&](const Entry& size) { shape.back() = static_cast<std::int64_t>(size.integer); });
    });
  });
  if (type == types.end()) throw Error("it is no serialised tensor of numbers");
  auto needed = static_cast<double>(at::elementSize(type->second));
  for (const std::int64_t side : shape) needed *= side > 0 ? static_cast<double>(side) : NAN;
  const at::Tensor listed = numbers.tensor().to(type->second);
  const std::size_t has = content.empty() ? listed.nbytes() : content.size();
  if (needed != static_cast<double>(has) || shape.size() > 32)
    throw Error("its tensor has ", has, " bytes, which do not fill its shape ",
                at::IntArrayRef(shape));
  return (content.empty() ? listed : bytes_tensor(content).view(type->second)).view(shape);
}

shards::Samples scan_records(const InputFile& file) {
  shards::Samples samples;
  for (std::uint64_t at = 0; at < file.size(); at += samples.back().front().size) {
    const std::string header = file.read_some(at, records::kHeader);
    const bool is_whole = header.size() == records::kHeader;
    if (is_whole && !records::is_intact(header)) {
      if (at == 0) shards::refuse_compressed(file);
      throw Error(file.path().string(), ": the length of the record at offset ", at, " is damaged",
                  at == 0 ? ", or this is no TFRecord file" : "; copy the shard again");
    }
    std::uint64_t length = 0;
    header.copy(reinterpret_cast<char*>(&length), sizeof length);
    const std::uint64_t size =
        std::min(length, file.size()) + records::kHeader + records::kChecksum;
    if (size > file.size() - at)
      throw Error(file.path().string(), " is truncated in the record at offset ", at,
                  "; copy it again");
    samples.push_back({{at, size}});
  }
  return samples;
}

}  // namespace trainyard::tfrecord
