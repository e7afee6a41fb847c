// A split by keys gives each sample a position from 0 to 1, and takes those within its range. The
// positions do not depend on the range, so the splits of one source never overlap.
#include "data/split.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "trainyard/samples.hpp"

namespace trainyard::host {
namespace {

using Keys = std::vector<std::uint64_t>;

// The samples that must stay together.
struct Group {
  std::uint64_t stratum = 0;
  std::uint64_t draw = 0;
  std::int64_t size = 0;
  std::size_t number = 0;
};

// Numbers the distinct keys from 0.
std::size_t renumber(Keys& keys) {
  std::unordered_map<std::uint64_t, std::uint64_t> numbers;
  for (std::uint64_t& key : keys) key = numbers.try_emplace(key, numbers.size()).first->second;
  return numbers.size();
}

// A group whose samples differ counts for the rarest of their strata.
std::vector<Group> gather(const Keys& group_of, std::size_t count, Keys strata, Random key) {
  std::vector<std::int64_t> sizes(renumber(strata));
  for (const std::uint64_t stratum : strata) ++sizes[stratum];
  std::vector<Group> groups(count);
  for (std::size_t i = 0; i < group_of.size(); ++i) {
    Group& group = groups[group_of[i]];
    if (group.size == 0)
      group = {strata[i], key.fork(static_cast<std::int64_t>(i)).bits(), 0, group_of[i]};
    if (sizes[strata[i]] < sizes[group.stratum]) group.stratum = strata[i];
    ++group.size;
  }
  return groups;
}

// The groups of each stratum lie end to end in a random order. Gives the middle of each.
std::vector<double> spread(std::vector<Group> groups) {
  std::ranges::sort(groups, {},
                    [](const Group& group) { return std::pair(group.stratum, group.draw); });
  std::vector<double> positions(groups.size());
  for (auto first = groups.begin(), end = first; first != groups.end(); first = end) {
    double total = 0, before = 0;
    for (; end != groups.end() && end->stratum == first->stratum; ++end)
      total += static_cast<double>(end->size);
    for (const Group& group : std::span(first, end)) {
      positions[group.number] = (before + static_cast<double>(group.size) / 2) / total;
      before += static_cast<double>(group.size);
    }
  }
  return positions;
}

std::vector<double> positions_of(const Dataset& source, const SplitKeys& keys, Random key) {
  std::vector<double> positions(source.size());
  Keys group_of(positions.size());
  std::iota(group_of.begin(), group_of.end(), 0);
  if (keys.stable || !keys.group.empty()) group_of = keys_of(source, keys.group);
  if (keys.stable) {
    std::ranges::transform(group_of, positions.begin(), [&](std::uint64_t group) {
      return key.fork(static_cast<std::int64_t>(group)).uniform();
    });
    return positions;
  }
  const std::size_t count = keys.group.empty() ? group_of.size() : renumber(group_of);
  const std::vector<double> of_groups = spread(
      gather(group_of, count,
             keys.stratify.empty() ? Keys(positions.size()) : keys_of(source, keys.stratify), key));
  std::ranges::transform(group_of, positions.begin(),
                         [&](std::uint64_t group) { return of_groups[group]; });
  return positions;
}

}  // namespace

Split::Split(Dataset& source, const DatasetKeys& keys, bool trains, Random key)
    : key_(key), source_size_(source.size()), size_(source_size_) {
  const Splittable* own = source.as<Splittable>();
  scatters_ = keys.split && (own == nullptr || !own->is_part());
  if (keys.split && scatters_) {
    const SplitKeys how = keys.host.split.value_or(SplitKeys());
    how == SplitKeys() ? cut_at_random(*keys.split, trains)
                       : cut_by_keys(source, *keys.split, how, trains);
  }
  size_ = std::min(size_, keys.limit.value_or(size_));
}

void Split::cut_at_random(const Shares& shares, bool trains) {
  const auto all = static_cast<double>(source_size_);
  if (const double* share = std::get_if<double>(&shares)) {
    // A tie rounds up at the front and down at the back, so that 0.5 and 0.5 do not overlap.
    size_ = std::llround(*share * all + (trains ? 1e-6 : -1e-6));
    first_ = trains ? 0 : source_size_ - size_;
  } else {
    const auto& range = std::get<std::vector<double>>(shares);
    first_ = std::llround(range[0] * all);
    size_ = std::llround(range[1] * all) - first_;
  }
}

void Split::cut_by_keys(const Dataset& source, const Shares& shares, const SplitKeys& keys,
                        bool trains) {
  const double* share = std::get_if<double>(&shares);
  const std::vector<double> range = share == nullptr ? std::get<std::vector<double>>(shares)
                                    : trains         ? std::vector{0.0, *share}
                                                     : std::vector{1 - *share, 1.0};
  // Rounded, so that 1 - 0.3 and 0.7 are one edge. What lies on an edge belongs to the front.
  const auto is_before = [](double position, double edge) {
    return edge > 0 && position <= std::round(edge * 1e9) / 1e9;
  };
  const std::vector<double> positions = positions_of(source, keys, key_);
  for (std::int64_t i = 0; i < source_size_; ++i) {
    if (!is_before(positions[i], range[0]) && is_before(positions[i], range[1]))
      members_.push_back(i);
  }
  size_ = std::ssize(members_);
}

std::int64_t Split::source_index(std::int64_t index) const {
  if (!members_.empty()) return members_[permute(index, std::ssize(members_), key_)];
  return scatters_ ? permute(first_ + index, source_size_, key_) : index;
}

std::vector<std::int64_t> Split::ascending() const {
  if (std::ssize(members_) == size_) return members_;
  std::vector<bool> is_member(source_size_);
  for (std::int64_t i = 0; i < size_; ++i) is_member[source_index(i)] = true;
  std::vector<std::int64_t> indices;
  indices.reserve(size_);
  for (std::int64_t i = 0; i < source_size_; ++i) {
    if (is_member[i]) indices.push_back(i);
  }
  return indices;
}

}  // namespace trainyard::host
