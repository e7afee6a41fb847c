#include "graph/cut.hpp"

#include <numeric>

#include "trainyard/error.hpp"

namespace trainyard::host {

Cut::Cut(at::IntArrayRef shape, int dimension, std::vector<std::int64_t> sections, int parts)
    : shape_(shape.vec()), dimension_(dimension), sections_(std::move(sections)), parts_(parts) {
  if (dimension < 0 || dimension >= std::ssize(shape))
    throw Error("a tensor of ", shape, " has no dimension ", dimension, " to split");
  if (sections_.empty()) sections_ = {shape[dimension]};
  if (std::reduce(sections_.begin(), sections_.end()) != shape[dimension])
    throw Error("the sections ", at::IntArrayRef(sections_), " do not add up to ",
                shape[dimension]);
}

std::vector<Cut::Run> Cut::stretches(int part) const {
  std::vector<Run> found;
  for (std::int64_t whole = 0, own = 0; const std::int64_t section : sections_) {
    const std::int64_t size = (section + parts_ - 1) / parts_;
    if (section > part * size)
      found.push_back({whole + part * size, own, std::min(size, section - part * size)});
    whole += section;
    own += size;
  }
  return found;
}

std::vector<std::int64_t> Cut::part_shape() const {
  std::vector<std::int64_t> shape = shape_;
  if (parts_ == 1) return shape;
  shape[dimension_] = 0;
  for (const std::int64_t section : sections_) shape[dimension_] += (section + parts_ - 1) / parts_;
  return shape;
}

std::int64_t Cut::part_elements() const { return c10::multiply_integers(part_shape()); }

at::Tensor Cut::part_of(const at::Tensor& whole, int part) const {
  if (parts_ == 1) return whole;
  at::Tensor own = whole.new_zeros(part_shape());
  for (const Run& run : stretches(part))
    own.narrow(dimension_, run.own, run.count)
        .copy_(whole.narrow(dimension_, run.whole, run.count));
  return own;
}

at::Tensor Cut::joined(const at::Tensor& rows) const {
  at::Tensor whole = rows.new_empty(shape_);
  for (int part = 0; part < parts_; ++part) {
    const at::Tensor own = rows[part].view(part_shape());
    for (const Run& run : stretches(part))
      whole.narrow(dimension_, run.whole, run.count)
          .copy_(own.narrow(dimension_, run.own, run.count));
  }
  return whole;
}

std::vector<Cut::Run> Cut::runs(int part, std::int64_t Run::* by, std::int64_t begin,
                                std::int64_t end) const {
  if (begin >= end) return {};
  if (parts_ == 1) return {{begin, begin, end - begin}};
  const std::int64_t inner = c10::multiply_integers(shape().slice(dimension_ + 1));
  const Run row{shape_[dimension_] * inner, part_shape()[dimension_] * inner};
  const std::vector<Run> along = stretches(part);
  std::vector<Run> found;
  for (std::int64_t outer = begin / (row.*by); outer * (row.*by) < end; ++outer) {
    for (const Run& stretch : along) {
      const Run run{outer * row.whole + stretch.whole * inner,
                    outer * row.own + stretch.own * inner, stretch.count * inner};
      const std::int64_t skipped = std::max<std::int64_t>(0, begin - run.*by);
      const std::int64_t count = std::min(run.count, end - run.*by) - skipped;
      if (count > 0) found.push_back({run.whole + skipped, run.own + skipped, count});
    }
  }
  return found;
}

}  // namespace trainyard::host
