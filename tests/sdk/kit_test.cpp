#include "trainyard/kit.hpp"

#include <gmock/gmock.h>

#include "trainyard/files.hpp"

namespace trainyard {
namespace {

TEST(Kit, SaysNothingOfASoundPluginAndNamesTheFaultsOfAnother) {
  EXPECT_EQ(plugin_faults(installation_path() / "lib/trainyard/plugins/sgd.so"), "");
  EXPECT_THAT(plugin_faults(installation_path() / "tests/kit/faulty.so"),
              testing::HasSubstr("FAIL  loss averaged"));
}

}  // namespace
}  // namespace trainyard
