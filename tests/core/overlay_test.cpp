// Seeded property tests of laying one tree over another, and of splitting tensors anew.
#include <gtest/gtest.h>

#include <trainyard/random.hpp>

#include "config/document.hpp"
#include "graph/sharding.hpp"

namespace trainyard::host {
namespace {

// A key's letter fixes its type, as a pipeline's keys do: t for tables, l for lists, n for numbers.
Value random_tree(Random& random, int depth = 3) {
  Value table = Value::table();
  for (const char* key : {"t1", "t2", "l1", "l2", "n1", "n2"}) {
    if (random.chance(0.4) || (key[0] == 't' && depth == 0)) continue;
    table.set(key, key[0] == 't'   ? random_tree(random, depth - 1)
                   : key[0] == 'l' ? Value::list(Value::List(random.below(3), random.below(9)))
                                   : Value(random.below(9)));
  }
  return table;
}

Value merged(Value base, const Value& overlay) {
  Faults faults;
  merge(base, overlay, faults);
  faults.raise();
  return base;
}

void expect_overlaid(const Value& result, const Value& base, const Value& overlay) {
  if (!result.is_table()) {
    EXPECT_EQ(result, overlay.is_none() ? base : overlay);
    return;
  }
  for (const Value* tree : {&result, &base, &overlay}) {
    for (const auto& entry : tree->entries()) {
      ASSERT_NE(result.find(entry.first), nullptr);
      if (tree == &result) expect_overlaid(entry.second, base[entry.first], overlay[entry.first]);
    }
  }
}

TEST(Overlays, KeepEveryKeyLetTheLaterWinAndGroupEitherWay) {
  Random random(7);
  for (int trial = 0; trial < 500; ++trial) {
    const Value a = random_tree(random), b = random_tree(random), c = random_tree(random);
    expect_overlaid(merged(a, b), a, b);
    ASSERT_EQ(merged(a, Value::table()), a);
    ASSERT_EQ(merged(merged(a, b), b), merged(a, b));
    ASSERT_EQ(merged(merged(a, b), c), merged(a, merged(b, c)));
  }
}

TEST(Sharding, ATensorOfAnyLayoutSurvivesAnyChainOfRankCounts) {
  Random random(8);
  for (int trial = 0; trial < 200; ++trial) {
    const at::Tensor original =
        random.normal({1 + random.below(5), 1 + random.below(5), 1 + random.below(5)})
            .transpose(random.below(3), random.below(3));
    at::Tensor whole = original;
    for (int round = 0; round < 3; ++round) {
      Sharding sharding{Shard::parameters, 1 + random.below(9)};
      const at::Tensor rows = at::full({sharding.parts, sharding.chunk(whole.numel())}, NAN);
      for (; sharding.part < sharding.parts; ++sharding.part) {
        const at::Tensor share = sharding.share_of(flat_like(whole.contiguous(), original));
        rows[sharding.part].narrow(0, 0, share.numel()).copy_(share);
      }
      whole = shaped(at::empty({whole.numel()}), original);
      Sharding::pair_up(flat(whole), rows,
                        [](const at::Tensor& to, const at::Tensor& from) { to.copy_(from); });
      ASSERT_TRUE(whole.equal(original));
    }
  }
}

}  // namespace
}  // namespace trainyard::host
