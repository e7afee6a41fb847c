#include "graph/split_axis.hpp"

namespace trainyard::host {

void SplitAxis::all_reduce(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.itemsize() != 2) return group_.all_reduce(tensor);
  const at::Tensor wide = tensor.to(at::kFloat);  // MPI sums nothing in 16 bits.
  group_.all_reduce(wide);
  tensor.copy_(wide);
}

SplitAxis::Note& SplitAxis::note_on(const at::Tensor& parameter) {
  return notes_
      .try_emplace(parameter.unsafeGetTensorImpl(), Note{parameter, Cut(parameter.sizes())})
      .first->second;
}

void SplitAxis::split(const at::Tensor& parameter, int dimension,
                      const std::vector<std::int64_t>& sections) {
  Cut& cut = note_on(parameter).cut;
  if (cut.parts() > 1) throw Error("a parameter of shape ", cut.shape(), " is split twice");
  cut = Cut(parameter.sizes(), dimension, sections, size());
  parameter.set_data(cut.part_of(parameter.variable_data(), rank()));
}

Cut SplitAxis::cut_of(const at::Tensor& parameter) const {
  const auto found = notes_.find(parameter.unsafeGetTensorImpl());
  return found != notes_.end() ? found->second.cut : Cut(parameter.sizes());
}

bool SplitAxis::is_summed(const at::Tensor& parameter) const {
  const auto found = notes_.find(parameter.unsafeGetTensorImpl());
  return found != notes_.end() && found->second.is_summed;
}

at::Tensor SplitAxis::whole(const Cut& cut, const at::Tensor& own) const {
  if (cut.parts() == 1) return own;
  const at::Tensor rows = at::empty({size(), own.numel()}, own.options().device(group_.device()));
  rows[rank()].view_as(own).copy_(own);
  group_.all_gather(rows);
  return cut.joined(rows);
}

}  // namespace trainyard::host
