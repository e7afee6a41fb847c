#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

class EarlyStop final : public Callback {
 public:
  struct Options {
    std::string metric = "val/loss";
    std::optional<std::string> mode;
    std::int64_t patience = 10;
    double delta = 0;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Ends the run when a logged figure has stopped improving.");
    spec.option("metric", &Options::metric, "The figure to watch.").names_figure();
    spec.option("mode", &Options::mode, "Which way is better; min for a total loss.")
        .one_of({"min", "max"});
    spec.option("patience", &Options::patience,
                "So many records of it in a row without a gain end the run.")
        .at_least(1);
    spec.option("delta", &Options::delta, "A gain must be larger than this.").at_least(0);
    spec.check([](const Options& options) {
      if (options.mode || options.metric.ends_with("/loss")) return;
      throw OptionError("metric", "is a higher ", options.metric,
                        " better? Add mode = \"max\" or \"min\"");
    });
  }

  explicit EarlyStop(Options options) : options_(std::move(options)) {}

  NamedTensors state() override { return {{"best", best_}, {"waited", waited_}}; }

  void after_record(Run& run, const Value& record) override {
    const Value& figure = record[options_.metric];
    if (!figure.is_number()) return;
    const double sign = options_.mode == "max" ? -1 : 1;
    if (sign * figure.as_number() < best_.item<double>() - options_.delta) {
      best_.fill_(sign * figure.as_number());
      waited_.zero_();
    } else if (waited_.add_(1).item<std::int64_t>() >= options_.patience) {
      run.stop(c10::str(options_.metric, " has not improved on ", sign * best_.item<double>(),
                        " in its last ", waited_.item<std::int64_t>(), " records"));
    }
  }

 private:
  Options options_;
  at::Tensor best_ = at::scalar_tensor(INFINITY, at::kDouble);  // Negated for mode = "max".
  at::Tensor waited_ = at::zeros({}, at::kLong);
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, early_stop, trainyard::EarlyStop)
