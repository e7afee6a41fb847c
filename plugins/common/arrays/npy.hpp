// NumPy's .npy format.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::npy {

/// NumPy's own limit is 10,000 bytes.
constexpr std::size_t kMaxHeader = 1 << 16;

struct Header {
  at::ScalarType dtype = at::kFloat;
  bool big_endian = false;
  std::vector<std::int64_t> shape;
  std::size_t size = 0;   // Where the elements start.
  std::size_t bytes = 0;  // Of all elements.

  /// Elements of its type, in some shape that they fill.
  at::Tensor tensor_of(std::string_view elements, at::IntArrayRef sizes) const;
};

/// From a file's first bytes.
Header parse_header(std::string_view start);
at::Tensor decode(std::string_view file);
/// As float32 or int64.
std::string encode(const at::Tensor& tensor);

}  // namespace trainyard::npy
