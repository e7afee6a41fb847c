// Components with one deliberate fault each; test_kit.py has what the kit must say of them.
#include <thread>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

struct NoOptions {
  struct Options {};
};

template <class Interface>
struct Plain : Interface, NoOptions {
  static void describe(Spec<Options>& spec) { spec.doc("Faulty."); }
};

template <class Interface>
struct Ported : Interface, NoOptions {
  static void describe(Spec<Options>& spec) {
    spec.doc("Faulty.").input("x").output("x").example("inputs.x.normal = [4, 3]");
  }
};

struct Undocumented final : Schedule {
  struct Options {
    double factor = 1;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Faulty.");
    spec.option("factor", &Options::factor, "");
  }
  explicit Undocumented(Options /*options*/) {}
  double rate(const Point& at) const override { return at.lr; }
};

struct Negative final : Plain<Schedule> {
  double rate(const Point& at) const override {
    return at.lr * static_cast<double>(at.length - at.step);
  }
};

struct GlobalDraws final : Ported<Transform> {
  Fields apply(const Fields& in, Random& /*random*/) const override {
    return {{"x", in.tensor("x") + at::randn({})}};
  }
};

struct InPlace final : Ported<Transform> {
  Fields apply(const Fields& in, Random& /*random*/) const override {
    return {{"x", in.tensor("x").mul_(2)}};
  }
};

struct Crashing final : Ported<Transform> {
  Fields apply(const Fields& /*in*/, Random& /*random*/) const override { std::abort(); }
};

struct SharedCursor final : Dataset, NoOptions {
  static void describe(Spec<Options>& spec) { spec.doc("Faulty.").output("x"); }
  std::int64_t size() const override { return 16; }
  Fields get(std::int64_t index, Random& /*random*/) const override {
    cursor = index;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    return {{"x", at::scalar_tensor(cursor.load())}};
  }
  mutable std::atomic<std::int64_t> cursor = 0;
};

struct Undeclared final : Ported<Model> {
  Fields forward(const Fields& in) override { return {{"y", in.tensor("x")}}; }
};

struct HalfGradient final : Ported<Model> {
  Fields forward(const Fields& in) override {
    return {{"x", in.tensor("x") * in.tensor("x").detach()}};
  }
};

struct HiddenCounter final : Ported<Model> {
  Fields forward(const Fields& in) override { return {{"x", in.tensor("x") * ++calls}}; }
  int calls = 0;
};

struct Averaged final : Ported<Loss> {
  LossTerms forward(const Fields& in) override {
    return {in.tensor("x").square().mean(), in.tensor("x").size(0)};
  }
};

struct CountsBatches final : Ported<Metric> {
  Terms forward(const Fields& in) override { return {in.tensor("x").sum(), 1}; }
};

struct OwnClock final : Plain<Optimizer> {
  std::vector<std::string> slots() const override { return {}; }
  bool elementwise() const override { return true; }
  void step(const std::vector<ParameterUpdate>& all, double lr) override {
    all[0].value.sub_(all[0].gradient, lr / ++steps);
  }
  int steps = 0;
};

struct NotElementwise final : Plain<Optimizer> {
  std::vector<std::string> slots() const override { return {}; }
  bool elementwise() const override { return true; }
  void step(const std::vector<ParameterUpdate>& all, double lr) override {
    all[0].value.sub_(all[0].gradient / all[0].gradient.norm(), lr);
  }
};

struct Forgetful final : Plain<Callback> {
  void after_update(Run& run) override {
    if (++calls == 6) run.stop("enough");
  }
  int calls = 0;
};

struct NumbersOnly final : Plain<Logger> {
  void log(const Value& record) override {
    for (const auto& entry : record.entries()) entry.second.as_number();
  }
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(schedule, undocumented, trainyard::Undocumented)
TRAINYARD_EXPORT(schedule, negative, trainyard::Negative)
TRAINYARD_EXPORT(transform, global_draws, trainyard::GlobalDraws)
TRAINYARD_EXPORT(transform, in_place, trainyard::InPlace)
TRAINYARD_EXPORT(transform, crashing, trainyard::Crashing)
TRAINYARD_EXPORT(dataset, shared_cursor, trainyard::SharedCursor)
TRAINYARD_EXPORT(model, undeclared, trainyard::Undeclared)
TRAINYARD_EXPORT(model, half_gradient, trainyard::HalfGradient)
TRAINYARD_EXPORT(model, hidden_counter, trainyard::HiddenCounter)
TRAINYARD_EXPORT(loss, averaged, trainyard::Averaged)
TRAINYARD_EXPORT(metric, counts_batches, trainyard::CountsBatches)
TRAINYARD_EXPORT(optimizer, own_clock, trainyard::OwnClock)
TRAINYARD_EXPORT(optimizer, not_elementwise, trainyard::NotElementwise)
TRAINYARD_EXPORT(callback, forgetful, trainyard::Forgetful)
TRAINYARD_EXPORT(logger, numbers_only, trainyard::NumbersOnly)
