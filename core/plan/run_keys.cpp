// The keys of [run].
#include "plan/host_keys.hpp"

namespace trainyard {

Value OptionType<host::Automatic>::schema() {
  const Value word = Value::table({{"type", "string"}, {"enum", Value::list({"auto"})}});
  return Value::table({{"anyOf", Value::list({OptionType<std::int64_t>::schema(), word})}});
}

host::Automatic OptionType<host::Automatic>::read(const Value& value) {
  return value.is_text() ? host::Automatic() : host::Automatic{value.as_integer()};
}

Value OptionType<host::Automatic>::write(const host::Automatic& value) {
  return value.number ? Value(*value.number) : Value("auto");
}

namespace host {

constexpr double kMostSamples = 1e9;
constexpr double kMostThreads = 1024;

double RunKeys::timeout_seconds() const {
  return timeout.index() == 0 ? std::get<double>(timeout) : std::get<Span>(timeout).amount;
}

void Interval::describe(Spec<Interval>& spec) {
  spec.option("every", &Interval::every, "The interval.").required().cadence();
  spec.option("until", &Interval::until, "The last step to which it applies.")
      .required()
      .at_least(1);
}

void RunKeys::describe(Spec<RunKeys>& spec) {
  using K = RunKeys;
  spec.option("name", &K::name, "Names the run folder. By default the first file's name.");
  spec.option("seed", &K::seed, "Keys every random draw.");
  spec.option("epochs", &K::epochs, "The run's length in epochs.").at_least(1).at_most(1e9);
  spec.option("steps", &K::steps, "The run's length in updates.").at_least(1).at_most(1e12);
  spec.option("batch_size", &K::batch_size, "Samples per update, summed over all ranks.")
      .required()
      .at_least(1)
      .at_most(kMostSamples);
  spec.option(
          "micro_batch_size", &K::micro_batch_size,
          "The samples in each forward pass. With auto it is a rank's whole share of the batch, "
          "and with fit the most that the GPU's memory holds.")
      .incidental()
      .at_least(1)
      .alternative()
      .one_of({"auto", "fit"});
  spec.option("phases", &K::phases,
              "The [phase.NAME] tables, in the order in which each step runs them. Without any, "
              "a step makes one update from all losses.")
      .since("0.2");
  spec.option("train", &K::train, "The dataset to train on.");
  spec.option("validate", &K::validate, "The datasets to validate on. By default val, if any.")
      .names(Kind::dataset);
  spec.option("eval_every", &K::eval_every, "When to validate, besides at the end.")
      .incidental()
      .cadence();
  spec.option("eval_weights", &K::eval_weights,
              "A weight set, such as ema, to validate, predict with and export.");
  spec.option("outputs", &K::outputs,
              "The ports that `predict` writes for new data. By default those that the first "
              "metric reads.")
      .incidental()
      .names_port();
  spec.option("log_every", &K::log_every,
              "When to log, besides with each validation; { every, until } holds up to a step.")
      .incidental()
      .alternative()
      .cadence();
  spec.option("clip_grad_norm", &K::clip_grad_norm, "The largest norm of a gradient.").above(0);
  spec.option("max_skipped_updates", &K::max_skipped_updates,
              "So many non-finite updates in a row end the run.")
      .incidental()
      .at_least(1);
  spec.option("device", &K::device, "auto, cpu, cuda or cuda:N.").incidental();
  spec.option("precision", &K::precision, "What forward passes compute in.")
      .one_of({"auto", "fp32", "tf32", "bf16", "fp16"});
  spec.option("cast_frozen", &K::cast_frozen, "Store frozen matrices in the low precision.");
  spec.option("fused_kernels", &K::fused_kernels,
              "Whether layers run Trainyard's own kernels. With false they run only LibTorch's, "
              "which have second derivatives.")
      .incidental();
  spec.option("cuda_graphs", &K::cuda_graphs,
              "Whether to capture updates as CUDA graphs and replay them, where that is possible.")
      .incidental();
  spec.option("peak_tflops", &K::peak_tflops,
              "One GPU's peak TFLOP/s in this precision, which time/mfu is a share of. It is known "
              "for common GPUs.")
      .incidental()
      .above(0);
  spec.option("deterministic", &K::deterministic, "Reproducible kernels only; auto: on CPUs.")
      .alternative()
      .one_of({"auto"});
  spec.option("workers", &K::workers, "Loader threads per rank; 0 loads on the training thread.")
      .incidental()
      .at_least(0)
      .at_most(kMostThreads);
  spec.option("threads", &K::threads, "Compute threads per rank.")
      .incidental()
      .at_least(1)
      .at_most(kMostThreads);
  spec.option("lag", &K::lag,
              "How many updates the host may queue ahead of the device; auto: 2 on GPUs.")
      .incidental()
      .at_least(0)
      .at_most(16);
  spec.option("shard", &K::shard, "What the ranks split among them (ZeRO 1 to 3).")
      .incidental()
      .one_of({"none", "optimizer", "gradients", "parameters"});
  spec.option("mesh", &K::mesh,
              "Arranges the ranks along three axes, whose sizes multiply to their number.")
      .incidental();
  spec.option("timeout", &K::timeout,
              "How long a rank waits for the others: seconds, or \"5 min\".")
      .incidental()
      .above(0)
      .alternative()
      .time();
  spec.option("dir", &K::dir,
              "The run folder, or an address such as s3://BUCKET/RUN. By default runs/NAME-HASH.")
      .incidental();
}

}  // namespace host
}  // namespace trainyard
