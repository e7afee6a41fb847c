// The loss of each sample of a micro-batch on its own.
#pragma once

#include "data/datasets.hpp"
#include "graph/graph.hpp"
#include "train/tally.hpp"

namespace trainyard::host {

/// Collective, and changes no weight or statistic. Gives the losses' sums and counts for each of
/// the batch's samples. `rows` is the size of the largest micro-batch on any rank.
///
/// A loss is given each sample's rows of its inputs in the real forward pass, with its dropout and
/// its batch statistics. If those parts do not add up to the whole, as when samples are packed into
/// one row, each sample is run alone in evaluation mode instead.
std::vector<Totals> losses_by_sample(const MicroBatch& batch, std::int64_t rows,
                                     const DatasetView& dataset, Graph& graph, Group& group);

}  // namespace trainyard::host
