// How a tensor is cut along a mesh's tensor axis. See TensorAxis::split.
#pragma once

#include <ATen/ATen.h>

namespace trainyard::host {

class Cut {
 public:
  /// A tensor that stays whole.
  explicit Cut(at::IntArrayRef shape = {}) : shape_(shape.vec()) {}
  /// Without `sections`, the dimension is one.
  Cut(at::IntArrayRef shape, int dimension, std::vector<std::int64_t> sections, int parts);

  /// Of the whole.
  at::IntArrayRef shape() const { return shape_; }
  int parts() const { return parts_; }
  int dimension() const { return dimension_; }
  const std::vector<std::int64_t>& sections() const { return sections_; }
  std::int64_t part_elements() const;

  at::Tensor part_of(const at::Tensor& whole, int part) const;
  /// The whole, from [parts, a part's elements].
  at::Tensor joined(const at::Tensor& rows) const;

  /// Neighbouring elements of the whole in row-major order, and where in a part they are.
  struct Run {
    std::int64_t whole = 0;
    std::int64_t own = 0;
    std::int64_t count = 0;
  };
  /// In order, what a part has from `begin` up to `end`. `by` says in which of the two they count.
  std::vector<Run> runs(int part, std::int64_t Run::* by, std::int64_t begin,
                        std::int64_t end) const;

 private:
  /// The same along the dimension.
  std::vector<Run> stretches(int part) const;
  std::vector<std::int64_t> part_shape() const;

  std::vector<std::int64_t> shape_;
  int dimension_ = 0;
  std::vector<std::int64_t> sections_;
  int parts_ = 1;
};

}  // namespace trainyard::host
