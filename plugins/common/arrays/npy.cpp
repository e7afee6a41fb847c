#include "npy.hpp"

#include <charconv>
#include <trainyard/literals.hpp>

namespace trainyard::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// What follows the key in the header's dictionary.
std::string_view value_of(std::string_view text, const std::string& key) {
  std::size_t at = std::min(text.find("'" + key + "'"), text.find('"' + key + '"'));
  if (at != std::string_view::npos) at = text.find_first_not_of(": ", at + key.size() + 2);
  if (at == std::string_view::npos) throw Error("its header lacks '", key, "'");
  return text.substr(at);
}

std::vector<std::int64_t> shape_in(std::string_view text) {
  constexpr std::size_t kMostDimensions = 32;
  std::vector<std::int64_t> shape;
  while (true) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of("(, L")));
    if (text.starts_with(')')) return shape;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || shape.size() > kMostDimensions)
      throw Error("its header has no valid shape");
    text.remove_prefix(end - text.begin());
  }
}

}  // namespace

Header parse_header(std::string_view start) {
  static const std::map<std::string, at::ScalarType, std::less<>> types{
      {"b1", at::kBool},    {"u1", at::kByte},  {"u2", at::kUInt16},  {"u4", at::kUInt32},
      {"u8", at::kUInt64},  {"i1", at::kChar},  {"i2", at::kShort},   {"i4", at::kInt},
      {"i8", at::kLong},    {"f2", at::kHalf},  {"f4", at::kFloat},   {"f8", at::kDouble},
      {"f16", at::kDouble}, {"c8", at::kFloat}, {"c16", at::kDouble}, {"c32", at::kDouble}};
  if (start.starts_with("PK"))
    throw Error("it is an .npz archive; unzip it, and name the .npy files");
  if (!start.starts_with(kMagic) || start.size() < 12) throw Error("it is no .npy file");
  const std::size_t prefix = start[6] == 1 ? 10 : 12;
  std::uint32_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), prefix - 8, 8);
  Header header{.size = prefix + length};
  if (header.size > std::min(start.size(), kMaxHeader))
    throw Error("its header is truncated, or too long");
  const std::string_view text = start.substr(prefix, length);

  const std::string_view quoted = value_of(text, "descr");
  const std::string_view type = quoted.substr(1, quoted.find(quoted[0], 1) - 1);
  const auto known = type.empty() ? types.end() : types.find(type.substr(1));
  if (known == types.end())
    throw Error("it holds no plain numbers; save an array of floats or integers");
  header.dtype = known->second;
  header.big_endian = type[0] == '>';
  header.shape = shape_in(value_of(text, "shape"));
  header.is_fortran =
      !value_of(text, "fortran_order").starts_with("False") && header.shape.size() > 1;
  header.is_complex = type[1] == 'c';
  header.item_bytes = std::stoi(known->first.substr(1));
  std::int64_t bytes = header.item_bytes;
  for (const std::int64_t side : header.shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(side, 1), &bytes))
      throw Error("its shape is too large");
  }
  header.bytes = std::ranges::count(header.shape, 0) > 0 ? 0 : bytes;
  return header;
}

at::Tensor Header::tensor_of(std::string_view elements, at::IntArrayRef sizes) const {
  std::vector<std::int64_t> sides = sizes.vec();
  if (is_complex) sides.push_back(2);
  at::Tensor tensor = at::empty(sides, dtype);
  const auto step = static_cast<std::size_t>(is_complex ? item_bytes / 2 : item_bytes);
  std::string swapped(big_endian ? elements.substr(0, step * tensor.numel()) : "");
  for (char* at = swapped.data(); at < swapped.data() + swapped.size(); at += step)
    std::reverse(at, at + step);
  if (big_endian) elements = swapped;
  auto* const first = static_cast<char*>(tensor.data_ptr());
  if (step == sizeof(long double)) {
    for (std::int64_t i = 0; i < tensor.numel(); ++i) {
      long double wide = 0;
      std::memcpy(&wide, &elements[i * step], step);
      tensor.data_ptr<double>()[i] = static_cast<double>(wide);
    }
    return tensor;
  }
  elements.copy(first, tensor.nbytes());
  for (std::size_t at = 0; dtype == at::kBool && at < tensor.nbytes(); ++at)
    first[at] = first[at] != 0 ? 1 : 0;
  return tensor;
}

at::Tensor Header::arranged(const at::Tensor& elements) const {
  std::vector<std::int64_t> sides = shape, strides{item_bytes};
  for (const std::int64_t side : shape) strides.push_back(strides.back() * side);
  sides.push_back(item_bytes);
  strides.back() = 1;
  return elements.as_strided(sides, strides);
}

at::Tensor Header::whole(std::string_view elements) const {
  if (!is_fortran || bytes == 0) return tensor_of(elements, shape);
  const at::Tensor ordered = arranged(bytes_tensor(elements.substr(0, bytes))).contiguous();
  return tensor_of({static_cast<const char*>(ordered.const_data_ptr()), bytes}, shape);
}

at::Tensor decode(std::string_view file) {
  const Header header = parse_header(file);
  if (file.size() - header.size < header.bytes) throw Error("it is truncated");
  return header.whole(file.substr(header.size));
}

std::string encode(const at::Tensor& tensor) {
  const bool real = tensor.is_floating_point();
  const at::Tensor dense = tensor.detach().to(at::kCPU, real ? at::kFloat : at::kLong).contiguous();
  std::string text =
      c10::str("{'descr': '", real ? "<f4" : "<i8", "', 'fortran_order': False, 'shape': (");
  for (const std::int64_t side : dense.sizes()) text += c10::str(side, ", ");
  text += ")}";
  text.append(63 - (text.size() + 10) % 64, ' ').push_back('\n');
  const std::string prefix{1, 0, static_cast<char>(text.size()),
                           static_cast<char>(text.size() >> 8)};
  return (std::string(kMagic) + prefix + text)
      .append(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
}

}  // namespace trainyard::npy
