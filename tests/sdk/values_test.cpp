#include <gmock/gmock.h>

#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Permutation, HitsEveryIndexOnce) {
  for (const std::int64_t size : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    std::set<std::int64_t> seen;
    for (std::int64_t i = 0; i < size; ++i) seen.insert(permute(i, size, Random(size)));
    EXPECT_EQ(std::ssize(seen), size);
    EXPECT_EQ(*seen.begin(), 0);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Permutation, MakesEveryOrderAboutEquallyLikely) {
  std::map<std::int64_t, int> orders;
  for (int key = 0; key < 24'000; ++key) {
    std::int64_t order = 0;
    for (int i = 0; i < 4; ++i) order = order * 4 + permute(i, 4, Random(0).fork(key));
    ++orders[order];
  }
  EXPECT_EQ(orders.size(), 24U);
  for (const auto& entry : orders) EXPECT_NEAR(entry.second, 1000, 150);
}

TEST(Random, DrawsAreThoseOfSplitMix64) {
  Random random(1234567);  // The reference implementation's first outputs for this seed.
  EXPECT_EQ(random.bits(), 6457827717110365317U);
  EXPECT_EQ(random.bits(), 3203168211198807973U);
}

TEST(Random, ForksIgnoreEarlierDraws) {
  Random used(7);
  used.bits();
  EXPECT_EQ(used.fork("flip").bits(), Random(7).fork("flip").bits());
  EXPECT_NE(used.fork("flip").bits(), used.fork("erase").bits());
}

TEST(Random, NormalsAreStandard) {
  const at::Tensor values = Random(1).normal({100'000});
  EXPECT_NEAR(values.mean().item<double>(), 0, 0.01);
  EXPECT_NEAR(values.std().item<double>(), 1, 0.01);
}

TEST(Span, ReadsEachUnit) {
  EXPECT_EQ(Span::parse(7).steps(40, 200), 7);
  EXPECT_EQ(Span::parse("1e2 steps").steps(40, 200), 100);
  EXPECT_EQ(Span::parse("1.5 Epochs").steps(40, 200), 60);
  EXPECT_EQ(Span::parse("10%").steps(40, 200), 20);
  EXPECT_EQ(Span::parse("10min").amount, 600);
}

TEST(Span, RefusesWhatItCouldOnlyGuessAt) {
  for (const Value& value :
       Value::List{0.5, -1, "epoch", "1,5 epochs", "5 ms", "2 epoch 3", "nan s", true}) {
    EXPECT_THROW(Span::parse(value), Error) << value.str();
  }
}

TEST(Json, NumbersSurviveARoundTrip) {
  const Value value =
      Value::table({{"a", Value::list({0.1 + 0.2, 1e-300, 3.0, INT64_MAX, "é\n"})}});
  EXPECT_EQ(parse_json(to_json(value)), value);
}

TEST(Json, DeepNestingIsRefused) {
  EXPECT_THAT([] { parse_json(std::string(100'000, '[')); },
              ThrowsMessage<Error>(HasSubstr("nested deeper")));
}

TEST(Fields, AMissingOneIsNamedWithThoseThatExist) {
  const Fields fields{{"image", at::zeros({2, 3})}};
  EXPECT_THAT([&] { fields.at("label"); },
              ThrowsMessage<Error>(HasSubstr("'label', only image: float32 [2, 3]")));
}

TEST(Fields, ALazyImageIsDecodedWholeWhenATensorIsAskedFor) {
  struct Grey final : Image {
    Size size() const override { return {4, 6}; }
    at::Tensor decode(const Region& region, const Size& /*min_size*/) const override {
      return at::zeros({1, region.height, region.width}, at::kByte);
    }
  };
  const Field field(std::make_shared<Grey>());
  EXPECT_EQ(field.summary(), "an image");
  EXPECT_EQ(field.tensor().sizes(), at::IntArrayRef({1, 4, 6}));
}

}  // namespace
}  // namespace trainyard
