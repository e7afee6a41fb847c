// NumPy's .npy format.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::npy {

/// NumPy's own limit is 10,000 bytes.
constexpr std::size_t kMaxHeader = 1 << 16;

struct Header {
  /// A complex number is two of these, in a last dimension of its own. A long double is a double.
  at::ScalarType dtype = at::kFloat;
  std::int64_t item_bytes = 0;  // Of a number in the file.
  bool is_complex = false;
  bool big_endian = false;
  bool is_fortran = false;
  std::vector<std::int64_t> shape;
  std::size_t size = 0;   // Where the elements start.
  std::size_t bytes = 0;  // Of all elements.

  /// Elements of its type, in some shape that they fill in row-major order.
  at::Tensor tensor_of(std::string_view elements, at::IntArrayRef sizes) const;
  /// The array, from all elements in the file's order.
  at::Tensor whole(std::string_view elements) const;
  /// A view of those bytes, in Fortran's order, as [shape..., item_bytes].
  at::Tensor arranged(const at::Tensor& elements) const;
};

/// From a file's first bytes.
Header parse_header(std::string_view start);
at::Tensor decode(std::string_view file);
/// As float32 or int64.
std::string encode(const at::Tensor& tensor);

}  // namespace trainyard::npy
