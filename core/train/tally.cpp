#include "train/tally.hpp"

namespace trainyard::host {
namespace {

[[noreturn]] void changed_size(const std::string& node) {
  throw Error("metric.", node, ": the size of its sum changed between micro-batches");
}

}  // namespace

void add_totals(Totals& totals, const Totals& more) {
  for (const auto& [name, added] : more) {
    Total& total =
        totals.try_emplace(name, Total{std::vector<double>(added.sum.size())}).first->second;
    if (total.sum.size() != added.sum.size()) changed_size(name);
    std::ranges::transform(total.sum, added.sum, total.sum.begin(), std::plus());
    total.count += added.count;
  }
}

std::optional<double> total_loss(const Totals& totals, const Graph& graph) {
  std::optional<double> loss;
  for (const auto& [name, total] : totals) {
    const Node& node = graph.node(name);
    if (node.weight == 0 || total.count == 0) continue;
    loss = loss.value_or(0) + node.weight * total.sum.front() / total.count;
  }
  return loss;
}

void add_figures(Value& record, const std::string& prefix, const Totals& totals,
                 const Graph& graph) {
  if (const auto loss = total_loss(totals, graph))
    record.set(logged::key(prefix, logged::kLoss), *loss);
  for (const Node& node : graph.nodes()) {
    const auto found = totals.find(node.plan.name);
    if (found == totals.end() || found->second.count == 0) continue;
    const Total& total = found->second;
    const std::string name = logged::key(prefix, node.plan.name);
    if (node.loss) {
      record.set(name, total.sum.front() / total.count);
      continue;
    }
    const at::Tensor sum = at::tensor(total.sum, at::kDouble);
    record.set(name, node.metric.call(&Metric::finish, sum, total.count));
    const Value details = node.metric.call(&Metric::details, sum, total.count);
    for (const auto& [key, figure] : details.entries()) record.set(logged::key(name, key), figure);
  }
}

void Tally::add(const std::vector<Score>& scores, bool filler) {
  if (scores.empty()) return;
  Tensors parts;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    const auto& [node, terms] = scores[i];
    if (i == sizes_.size()) sizes_.emplace_back(node->plan.name, terms.sum.numel());
    if (sizes_[i].second != terms.sum.numel()) changed_size(node->plan.name);
    const at::Tensor count =
        terms.count.device() == device_
            ? terms.count.to(at::kDouble)
            : at::full({}, terms.count.item<double>(), at::dtype(at::kDouble).device(device_));
    parts.push_back(
        at::where(count != 0, upload(terms.sum.detach(), device_).to(at::kDouble).flatten(), 0));
    parts.push_back(count.flatten());
  }
  const at::Tensor packed = at::cat(parts);
  if (filler) packed.zero_();
  packed_ = packed_.defined() ? packed_ + packed : packed;
}

at::Tensor Tally::reduce(Group& group, const Tensors& others) {
  if (!packed_.defined()) packed_ = at::empty({0}, at::dtype(at::kDouble).device(device_));
  Tensors parts{packed_};
  for (const at::Tensor& other : others) parts.push_back(other.flatten());
  const at::Tensor all = at::cat(parts);
  group.all_reduce(all);
  packed_ = all.narrow(0, 0, packed_.numel());
  return all.slice(0, packed_.numel());
}

void Tally::append(const Tally& other) {
  sizes_.insert(sizes_.end(), other.sizes_.begin(), other.sizes_.end());
  packed_ = at::cat({packed_, other.packed_});
}

Terms Tally::terms_of(const std::string& loss) const {
  std::int64_t at = 0;
  for (const auto& [name, size] : sizes_) {
    if (name == loss) return {packed_[at], packed_[at + 1]};
    at += size + 1;
  }
  return {packed_.new_zeros({}), packed_.new_zeros({})};
}

Totals QueuedTotals::get() const {
  const std::vector<double> all = numbers.get();
  const double* at = all.data();
  Totals totals;
  for (const auto& [name, size] : sizes) {
    add_totals(totals, {{name, {{at, at + size}, at[size]}}});
    at += size + 1;
  }
  return totals;
}

}  // namespace trainyard::host
