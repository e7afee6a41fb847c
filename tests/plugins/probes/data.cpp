// Data that a test can predict, watch and spoil.
#include <ATen/Parallel.h>
#include <omp.h>

#include <fstream>
#include <mutex>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

// tests/parity/test_updates.py has the same formulas.
class Synthetic final : public Dataset {
 public:
  struct Options {
    std::int64_t size = 50;
    std::int64_t offset = 0;
    std::vector<std::int64_t> bad;
    std::vector<std::int64_t> infinite;
    std::vector<std::int64_t> counts;
    std::optional<std::filesystem::path> journal;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Samples computed from their index.");
    for (const char* field : {"id", "x", "y", "label", "tokens", "token_count", "draw", "team"})
      spec.output(field);
    spec.option("size", &Options::size, "The number of samples.");
    spec.option("offset", &Options::offset, "The first id.");
    spec.option("bad", &Options::bad, "Indices that throw.");
    spec.option("infinite", &Options::infinite, "Indices whose x is infinite.");
    spec.option("counts", &Options::counts, "How many of the 99 tokens count, in a cycle.");
    spec.option("journal", &Options::journal, "A file that gets a line for each read.");
  }

  explicit Synthetic(Options options) : options_(std::move(options)) {}

  std::int64_t size() const override { return options_.size; }
  Value info() const override {
    return Value::table({{"classes", 3}, {"shape", Value::list({4})}});
  }

  Fields get(std::int64_t index, Random& random) const override {
    if (options_.journal) {
      const std::scoped_lock lock(mutex_);
      std::ofstream(*options_.journal, std::ios::app) << index << '\n';
    }
    if (std::ranges::count(options_.bad, index) > 0) throw Error("record ", index, " is spoilt");
    const std::int64_t id = index + options_.offset;
    const at::Tensor x = at::sin(at::arange(1, 5, at::kFloat) * (id + 1));
    if (std::ranges::count(options_.infinite, index) > 0) x.fill_(INFINITY);
    const std::int64_t count =
        options_.counts.empty() ? 99 : options_.counts[index % std::ssize(options_.counts)];
    const at::Tensor tokens = (at::arange(99) + id) % 3;
    tokens.slice(0, count).fill_(-100);
    at::parallel_for(0, 2, 1, [](std::int64_t, std::int64_t) {});  // As a transform might.
    return {{"id", at::scalar_tensor(id, at::kLong)},
            {"x", x},
            {"y", at::cos(at::arange(1, 4, at::kFloat) * (id + 1))},
            {"label", at::scalar_tensor(id % 3, at::kLong)},
            {"tokens", tokens},
            {"token_count", at::scalar_tensor(count, at::kLong)},
            {"draw", at::scalar_tensor(random.below(1'000'000), at::kLong)},
            {"team", at::scalar_tensor(omp_get_max_threads(), at::kLong)}};
  }

 private:
  Options options_;
  mutable std::mutex mutex_;
};

// Appends a JSON line per micro-batch to PATH.RANK.
class Recorder final : public Model {
 public:
  struct Options {
    std::filesystem::path path;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Writes down its integer inputs, and its own draws.").any_input();
    spec.option("path", &Options::path, "The start of the files' names.").required();
  }

  Recorder(Options options, Context& context) : path_(std::move(options.path)), context_(context) {}

  Fields forward(const Fields& in) override {
    const Collectives& ranks = *context_.as<Collectives>();
    if (ranks.filler()) return {};
    Value line = Value::table();
    for (const auto& [name, field] : in) {
      const at::Tensor values = field.tensor().cpu();
      const std::int64_t* first = values.const_data_ptr<std::int64_t>();
      line.set(name, Value::list(Value::List(first, first + values.numel())));
    }
    Value& noise = line.set("noise", Value::list());
    for (Random random : context_.sample_randoms())
      noise.edit_items().emplace_back(random.below(1'000'000));
    std::ofstream(c10::str(path_.string(), ".", ranks.rank()), std::ios::app)
        << to_json(line) << '\n';
    return {};
  }

 private:
  std::filesystem::path path_;
  Context& context_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, synthetic, trainyard::Synthetic)
TRAINYARD_EXPORT(model, recorder, trainyard::Recorder)
