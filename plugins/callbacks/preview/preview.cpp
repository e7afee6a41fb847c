#include <trainyard/layers/sheet.hpp>

#include "../../common/arrays/npy.hpp"
#include "../recurring.hpp"

namespace trainyard {
namespace {

class Preview final : public Recurring {
 public:
  struct Options : RecurringOptions {
    std::string dataset;
    std::vector<std::string> show;
    std::int64_t count = 16;
    std::string weights;
    std::optional<std::int64_t> columns;
    std::optional<std::vector<std::int64_t>> channels;
    std::optional<std::vector<double>> range;
    bool save = false;
  };

  static void describe(Spec<Options>& spec) {
    using O = Options;
    spec.doc("Logs a sheet of what the graph makes of some samples, as image/NAME.");
    spec.option("dataset", &O::dataset, "Its first samples are used, with draws that never change.")
        .required()
        .names(Kind::dataset);
    spec.option("show", &O::show, "Ports with pictures of [N, C, H, W], to stand side by side.")
        .required()
        .min_length(1)
        .names_port();
    spec.option("count", &O::count, "How many samples, which run as one micro-batch.")
        .at_least(1)
        .at_most(4096);
    RecurringOptions::describe(spec);
    spec.option("weights", &O::weights, "A weight set, such as ema.");
    spec.option("columns", &O::columns, "Samples in a row. By default as many as make 8 pictures.")
        .at_least(1);
    spec.option("channels", &O::channels, "Those to show as red, green and blue.")
        .length(3)
        .at_least(0);
    spec.option("range", &O::range, "The values of black and white. By default the pictures' own.")
        .length(2);
    spec.option("save", &O::save,
                "Also keep each port's values, as the .npy file array/NAME/PORT.");
    spec.check([](const O& o) {
      if (o.range && o.range->front() >= o.range->back())
        throw OptionError("range", "write the lower value first");
    });
  }

  Preview(Options options, Context& context)
      : Recurring(options),
        options_(std::move(options)),
        name_(context.name().substr(context.name().find('.') + 1)) {
    context.dataset(options_.dataset);  // So that its faults show at the start.
  }

 private:
  void act(Run& run) override {
    const Fields outputs =
        run.outputs(options_.dataset, options_.count, options_.show, options_.weights);
    Tensors batches;
    for (const std::string& port : options_.show) {
      const at::Tensor values = outputs.tensor(port);
      if (values.dim() != 4 || (!batches.empty() && values.size(0) != batches.front().size(0)))
        throw Error(port, " is ", Field(values).summary(),
                    ", and not a picture of [C, H, W] for each sample");
      if (options_.save) run.add_file("array/" + name_ + "/" + port, ".npy", npy::encode(values));
      batches.push_back(shown(values.cpu()));
    }
    Tensors pictures;
    for (std::int64_t i = 0; i < batches.front().size(0); ++i) {
      for (const at::Tensor& batch : batches) pictures.push_back(batch[i]);
    }
    const std::int64_t ports = std::ssize(batches);
    const std::int64_t columns = options_.columns.value_or(std::max<std::int64_t>(1, 8 / ports));
    run.add_file("image/" + name_, ".png",
                 layers::encode_png(layers::make_sheet(pictures, columns * ports)));
  }

  at::Tensor shown(at::Tensor values) const {
    if (options_.channels) {
      if (std::ranges::max(*options_.channels) >= values.size(1))
        throw Error("`channels` counts from 0, and the pictures have ", values.size(1));
      values = values.index_select(1, at::tensor(*options_.channels, at::kLong));
    }
    if (!options_.range) return values;
    const double low = options_.range->front();
    return ((values.to(at::kFloat).nan_to_num() - low) * (255 / (options_.range->back() - low)))
        .round()
        .clamp(0, 255)
        .to(at::kByte);
  }

  Options options_;
  std::string name_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, preview, trainyard::Preview)
