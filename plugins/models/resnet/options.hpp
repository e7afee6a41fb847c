#pragma once

#include "../../common/families/model.hpp"

namespace trainyard::resnet {

struct Options {
  std::string family = "timm_resnet";
  std::int64_t classes = 0;
  std::int64_t depth = 18;
  std::int64_t channels = 3;
  bool sync_batch_norm = false;
  std::int64_t stem_width = 64;
  std::optional<std::vector<std::int64_t>> blocks;
  std::optional<std::vector<std::int64_t>> widths;
  std::optional<bool> bottleneck;
};

struct Stages {
  std::vector<std::int64_t> blocks;
  std::vector<std::int64_t> widths;
  bool bottleneck;

  bool operator==(const Stages&) const = default;
};

/// What the options say, and otherwise what `depth` implies.
Stages stages_of(const Options& options);

void describe(Spec<Options>& spec);
const families::Kind& kind();

}  // namespace trainyard::resnet
