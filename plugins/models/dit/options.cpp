#include "options.hpp"

namespace trainyard::dit {

void describe(Spec<Options>& spec) {
  using O = Options;
  spec.doc("A diffusion transformer with adaLN-Zero, under the tensor names of the published DiT.");
  spec.input("image", "[N, C, H, W], with noise.").input("time", "[N], from 0 to 1000.");
  spec.input("label", "int64 [N]");
  spec.optional_input("unlabelled",
                      "bool [N]: true where the label is to be ignored, for guidance.");
  spec.output("prediction", "[N, C, H, W]").output("variance", "The same, with `learn_variance`.");
  spec.output("activations",
              "[N, depth, 3], with `statistics`: the mean, the root mean square and the largest "
              "magnitude of each block's output.");
  spec.output("inner_losses",
              "[N, depth, 3], with `statistics` and TTT: at the initial weights, and before and "
              "after each update.");
  spec.option("shape", &O::shape, "Of one input: [C, H, W].").fact("shape").length(3).at_least(1);
  spec.option("classes", &O::classes, "The number of labels.").fact("classes").at_least(1);
  spec.option("patch_size", &O::patch_size, "The side of a patch.").at_least(1);
  spec.option("width", &O::width, "Of a token.").at_least(4);
  spec.option("depth", &O::depth, "The number of blocks.").at_least(1);
  spec.option("heads", &O::heads, "Of the mixer.").at_least(1);
  spec.option("mlp_width", &O::mlp_width, "By default 4 times `width`.").at_least(1);
  spec.option(
          "mixer", &O::mixer,
          "What mixes the tokens: a kind of attention, or test-time training of an inner model.")
      .one_of({"softmax", "linear", "ttt_linear", "ttt_mlp"});
  spec.option("class_dropout", &O::class_dropout,
              "The chance that a training sample loses its label.")
      .at_least(0)
      .at_most(1);
  spec.option("learn_variance", &O::learn_variance,
              "Also predict `variance`, for the loss `ddpm_bound`.");
  spec.option("statistics", &O::statistics,
              "Also compute `activations` and `inner_losses`, for the metric `means`.");
  spec.option("frequency_shift", &O::frequency_shift,
              "Of the time's features: 0 as published, or 1 as in diffusers.")
      .at_least(0)
      .at_most(1);
  spec.option("chunk", &O::chunk, "TTT: the tokens whose gradients are taken at the same weights.")
      .at_least(1);
  spec.option("inner_lr", &O::inner_lr, "TTT: the inner rate, before its gate.").at_least(0);
  spec.option("causal", &O::causal,
              "TTT: a token sees only the updates up to its own, and not its whole chunk's.");
  spec.option("learn_steps", &O::learn_steps, "TTT: learn the step size of each place in a chunk.");
  layers::Lora::offer(spec).since("0.2");
  for (const char* mixer : {"softmax", "linear", "ttt_linear", "ttt_mlp"}) {
    spec.example(c10::str(
        "options = { shape = [2, 4, 6], classes = 3, width = 8, depth = 2, heads = 2, chunk = 4, "
        "mixer = '",
        mixer, "' }\ninputs = { image.normal = [2, 2, 4, 6], time = [10, 900], label = [2, 0] }"));
  }
  spec.splits([](const O& o, std::int64_t ranks) {
    if (o.mixer != "softmax")
      throw OptionError(
          "mixer", R"(only "softmax" can be split along run.mesh.tensor; use the axis `shard`)");
    layers::need_divisible("heads", o.heads, ranks);
    layers::need_divisible("mlp_width", o.mlp_width.value_or(4 * o.width), ranks);
    layers::Lora::need_splittable(o.lora);
  });
  spec.check([](const O& o) {
    if (o.shape[1] % o.patch_size != 0 || o.shape[2] % o.patch_size != 0)
      throw OptionError("patch_size", "the sides of ", at::IntArrayRef(o.shape),
                        " are no multiples of ", o.patch_size, "; change one");
    if (o.width % 4 != 0)
      throw OptionError("width", "its positions need a multiple of 4, not ", o.width);
    if (o.width % o.heads != 0)
      throw OptionError("heads", "the width ", o.width, " is no multiple of ", o.heads,
                        "; change one");
    if (o.mixer.starts_with("ttt") && o.width / o.heads % 2 != 0)
      throw OptionError("heads", "TTT's rotary positions need heads of an even width, not ",
                        o.width / o.heads);
  });
}

}  // namespace trainyard::dit
