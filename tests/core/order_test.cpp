#include "data/order.hpp"

#include <gmock/gmock.h>

#include "graph/sharding.hpp"
#include "plan/batches.hpp"
#include "plan/cadence.hpp"

namespace trainyard::host {
namespace {

using testing::ElementsAre;

TEST(BatchPlan, EveryLayoutDealsEachPositionOnceAndKeepsRanksInStep) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    BatchPlan plan{1 + random.below(60), 1 + random.below(20), 1 + random.below(20)};
    plan.ranks = 1 + static_cast<int>(random.below(5));
    std::multiset<std::int64_t> positions;
    for (std::int64_t step = 0; step < 2 * plan.steps_per_epoch(); ++step) {
      std::set<std::size_t> rounds;
      for (plan.rank = 0; plan.rank < plan.ranks; ++plan.rank) {
        rounds.insert(plan.slices(step).size());
        for (const Slice& slice : plan.slices(step)) {
          for (std::int64_t i = 0; i < slice.count; ++i) positions.insert(slice.first + i);
        }
      }
      ASSERT_EQ(rounds.size(), 1U);
    }
    ASSERT_EQ(std::ssize(positions), 2 * plan.epoch_size);
    std::int64_t expected = 0;
    for (const std::int64_t position : positions) ASSERT_EQ(position, expected++);
  }
}

TEST(BatchPlan, AForkWithAnotherBatchSizeGoesOnFromItsPositionAndKeepsTheEndsOfEpochs) {
  const BatchPlan plan{.epoch_size = 47, .batch_size = 8, .first_step = 7, .first_position = 67};
  std::vector<std::int64_t> positions;
  for (std::int64_t step = 7; step < 14; ++step) positions.push_back(plan.position(step));
  EXPECT_THAT(positions, ElementsAre(67, 75, 83, 91, 94, 102, 110));
  EXPECT_EQ(plan.steps_for(2), 11);
  EXPECT_EQ(plan.steps_for(3), 17);
}

TEST(SampleOrder, BlocksStayTogetherAndEachPassDiffers) {
  SampleOrder order(30, Random(3), {10, 0, 10, 10});
  std::set<std::vector<std::int64_t>> passes;
  for (std::int64_t pass = 0; pass < 4; ++pass) {
    std::vector<std::int64_t> indices;
    for (std::int64_t i = 0; i < 30; ++i) {
      indices.push_back(order.index_at(pass * 30 + i));
      EXPECT_EQ(indices.back() / 10, indices[i / 10 * 10] / 10);
    }
    EXPECT_EQ(std::set(indices.begin(), indices.end()).size(), 30U);
    passes.insert(indices);
  }
  EXPECT_EQ(passes.size(), 4U);
}

TEST(Sharding, SharesAreTheRowsThatPairUpFills) {
  for (std::int64_t elements = 0; elements < 20; ++elements) {
    for (std::int64_t parts = 1; parts < 7; ++parts) {
      Sharding sharding{Shard::optimizer, parts};
      const at::Tensor whole = at::arange(elements);
      const at::Tensor rows = at::full({parts, sharding.chunk(elements)}, -1);
      Sharding::pair_up(whole, rows,
                        [](const at::Tensor& from, const at::Tensor& to) { to.copy_(from); });
      std::vector<at::Tensor> shares;
      for (; sharding.part < parts; ++sharding.part) {
        shares.push_back(sharding.share_of(whole));
        ASSERT_TRUE(shares.back().equal(rows[sharding.part].narrow(0, 0, shares.back().numel())));
      }
      ASSERT_TRUE(at::cat(shares).equal(whole));
    }
  }
}

TEST(Cadence, PartsOfEpochsDoNotDrift) {
  const Cadence cadence(std::vector{Span::parse("0.5 epochs"), Span::parse(7)}, 5);
  std::vector<int> due;
  for (int step = 1; step <= 10; ++step) {
    if (cadence.falls_on(step)) due.push_back(step);
  }
  EXPECT_THAT(due, ElementsAre(3, 5, 7, 8, 10));
}

}  // namespace
}  // namespace trainyard::host
