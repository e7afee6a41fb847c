#include "options.hpp"

namespace trainyard::resnet {
namespace {

// The number of blocks in each of the four stages, by depth.
const std::map<std::int64_t, std::vector<std::int64_t>> kBlocks{{18, {2, 2, 2, 2}},
                                                                {34, {3, 4, 6, 3}},
                                                                {50, {3, 4, 6, 3}},
                                                                {101, {3, 4, 23, 3}},
                                                                {152, {3, 8, 36, 3}}};

// Also finds the depth of stages that were spelt out, since timm knows a ResNet by that.
void complete(Value& options) {
  Spec<Options> spec;
  describe(spec);
  const Stages stages = stages_of(spec.read(options));
  options.set("blocks", Value::list({stages.blocks.begin(), stages.blocks.end()}));
  options.set("widths", Value::list({stages.widths.begin(), stages.widths.end()}));
  options.set("bottleneck", stages.bottleneck);
  for (const auto& entry : kBlocks) {
    if (stages_of({.depth = entry.first}) == stages) options.set("depth", entry.first);
  }
}

}  // namespace

Stages stages_of(const Options& options) {
  const bool bottleneck = options.bottleneck.value_or(options.depth >= 50);
  Stages stages{options.blocks.value_or(kBlocks.at(options.depth)), {}, bottleneck};
  for (std::size_t i = 0; i < stages.blocks.size(); ++i)
    stages.widths.push_back(std::int64_t{bottleneck ? 256 : 64} << i);
  if (options.widths) stages.widths = *options.widths;
  return stages;
}

void describe(Spec<Options>& spec) {
  using O = Options;
  spec.promise(Promise::capturable);
  spec.doc(
      "ResNet, under the tensor names of torchvision and timm. It also loads those of "
      "transformers.");
  spec.input("image", "[N, channels, H, W], floating point.");
  spec.output("logits", "[N, classes]")
      .output("features", "[N, 512], or [N, 2048] from depth 50 on.");
  families::offer_family(spec);
  spec.option("classes", &O::classes, "The number of logits; 0 for no head.")
      .fact("classes")
      .at_least(0);
  spec.option("depth", &O::depth, "18, 34, 50, 101 or 152. It gives the defaults of the stages.");
  spec.option("channels", &O::channels, "The number of channels in the images.").at_least(1);
  spec.option("sync_batch_norm", &O::sync_batch_norm, "Take statistics over all ranks.");
  spec.option("stem_width", &O::stem_width, "The channels after the first convolution.")
      .at_least(1)
      .since("0.2");
  spec.option("blocks", &O::blocks, "The number of residual blocks in each of up to four stages.")
      .min_length(1)
      .at_least(1)
      .since("0.2");
  spec.option("widths", &O::widths, "The channels that each stage gives.").at_least(4).since("0.2");
  spec.option("bottleneck", &O::bottleneck,
              "A block has three convolutions, and is a quarter as wide inside.")
      .since("0.2");
  spec.check([](const O& o) {
    if (!kBlocks.contains(o.depth))
      throw OptionError("depth", "expected 18, 34, 50, 101 or 152, got ", o.depth);
    if (o.blocks && o.blocks->size() > 4)
      throw OptionError("blocks", "there can be at most four stages");
    if (const Stages stages = stages_of(o); stages.widths.size() != stages.blocks.size())
      throw OptionError("widths", "give one for each of the ", stages.blocks.size(), " stages");
  });
}

const families::Kind& kind() {
  static const families::Kind kind{"resnet",
                                   [] { return families::schema_of(describe); },
                                   nullptr,
                                   complete,
                                   {"family", "depth", "sync_batch_norm"}};
  return kind;
}

}  // namespace trainyard::resnet
