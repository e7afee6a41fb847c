#include "options.hpp"

namespace trainyard::resnet {
namespace {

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
  spec.option("classes", &O::classes, "The number of logits; 0 for no head.")
      .fact("classes")
      .at_least(0);
  spec.option("image_size", &O::image_size,
              "A side, or [height, width], for transforms without a `size`. By default the "
              "published one.")
      .min_length(1)
      .at_least(1)
      .since("0.2");
  describe_encoder(spec);
}

const families::Kind& kind() {
  static const families::Kind kind{"resnet",
                                   [] { return families::schema_of(describe); },
                                   nullptr,
                                   complete,
                                   {"family", "depth", "sync_batch_norm", "image_size"}};
  return kind;
}

}  // namespace trainyard::resnet
