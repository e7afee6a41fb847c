// Things that go wrong at a chosen moment. Variables set them off, not options, so that the
// experiment stays the same one: PROBE_FAULT=ACTION@N[@RANK].
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>
#include <trainyard/trainyard.hpp>

#include "rendezvous.hpp"

namespace trainyard {
namespace {

void strike(const char* variable, std::int64_t moment, int rank, Run* run) {
  const char* plan = std::getenv(variable);
  const std::vector<std::string_view> parts = c10::split(plan != nullptr ? plan : "", '@');
  if (parts.size() < 2 || parts[1] != std::to_string(moment) ||
      (parts.size() > 2 && parts[2] != std::to_string(rank)))
    return;
  const std::map<std::string_view, int> signals = {{"kill", SIGKILL}, {"int", SIGINT},
                                                   {"term", SIGTERM}, {"usr1", SIGUSR1},
                                                   {"hup", SIGHUP},   {"segv", SIGSEGV}};
  if (const auto found = signals.find(parts[0]); found != signals.end()) std::raise(found->second);
  if (parts[0] == "int-twice") {
    std::raise(SIGINT);
    std::raise(SIGINT);
  }
  if (parts[0] == "stall") std::this_thread::sleep_for(std::chrono::minutes(5));
  if (parts[0] == "dawdle") std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  if (parts[0] == "pause") {  // Until the test removes the file.
    std::ofstream("paused").close();
    while (std::filesystem::exists("paused"))
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (parts[0] == "no-memory") throw std::bad_alloc();
  if (parts[0] == "no-tensor") at::empty({std::int64_t{1} << 50});
  if (parts[0] == "no-room") throw std::system_error(ENOSPC, std::generic_category());
  if (parts[0] == "throw") throw Error("sabotage");
  if (parts[0] == "stop" && run != nullptr) run->stop("sabotage");
}

class Saboteur final : public Callback {
 public:
  struct Options {
    std::optional<std::filesystem::path> peek;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Strikes after the step that PROBE_FAULT names.");
    spec.option("peek", &Options::peek,
                "A file for net's first.bias under the set ema, at the end.");
  }
  Saboteur(Options options, Context& context) : options_(std::move(options)), context_(context) {}

  void after_update(Run& run) override {
    strike("PROBE_FAULT", run.step(), context_.as<Collectives>()->rank(), &run);
    if (!options_.peek || run.step() != run.steps()) return;
    const at::Tensor bias =
        context_.as<Nodes>()->call("net", "first_bias", {}, "ema").tensor("bias");
    std::ofstream(*options_.peek) << to_json(bias[0].item<double>());
  }

 private:
  Options options_;
  Context& context_;
};

// Writes safetensors, and strikes after it has begun the file whose number PROBE_SAVE_FAULT names.
class Brittle final : public Checkpointer {
 public:
  struct Options {
    Value through = Value::table({{"use", "safetensors"}});
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Strikes inside a save.");
    spec.option("through", &Options::through, "The real one.").stage(Kind::checkpointer);
  }
  Brittle(const Options& options, Context& context)
      : inner_(context.create<Checkpointer>(options.through)),
        rank_(context.as<Placement>() != nullptr ? context.as<Placement>()->rank : 0) {}

  std::string suffix() const override { return inner_->suffix(); }
  bool can_open(const std::filesystem::path& /*path*/) const override { return false; }
  std::unique_ptr<TensorReader> open(const std::filesystem::path& path) const override {
    return inner_->open(path);
  }
  std::unique_ptr<TensorWriter> create(const std::filesystem::path& path,
                                       const std::vector<TensorInfo>& tensors) const override {
    std::unique_ptr<TensorWriter> writer = inner_->create(path, tensors);
    strike("PROBE_SAVE_FAULT", ++files_, rank_, nullptr);
    return writer;
  }

 private:
  std::unique_ptr<Checkpointer> inner_;
  int rank_;
  mutable std::int64_t files_ = 0;
};

// Gives the GPU a long task after each update, and notes whether it is still at it after the next.
class Pace final : public Callback {
 public:
  struct Options {
    std::filesystem::path path;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Notes whether the host runs ahead of the GPU.");
    spec.option("path", &Options::path, "Gets `ahead` or `waited` for each step.").required();
  }
  Pace(const Options& options, Context& context)
      : notes_(options.path),
        matrix_(at::zeros({8192, 8192}, context.device())),
        done_(context.device().type()) {}

  void after_update(Run& /*run*/) override {
    notes_ << (done_.query() ? "waited" : "ahead") << '\n';
    for (int i = 0; i < 8; ++i) matrix_.mm(matrix_);
    done_.record(c10::impl::VirtualGuardImpl(done_.device_type()).getStream(matrix_.device()));
  }

 private:
  std::ofstream notes_;
  at::Tensor matrix_;
  c10::Event done_;
};

class Tripwire final : public Metric {
 public:
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Strikes in the call that PROBE_METRIC_FAULT names.");
  }
  Tripwire(Options /*options*/, Context& context) : context_(context) {}

  Terms forward(const Fields& /*in*/) override {
    strike("PROBE_METRIC_FAULT", ++calls_, context_.as<Collectives>()->rank(), nullptr);
    return {at::ones({}), 1};
  }

 private:
  Context& context_;
  std::int64_t calls_ = 0;
};

struct Snare final : Transform {
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Strikes in the sample whose id PROBE_SAMPLE_FAULT names.").input("id");
  }
  Fields apply(const Fields& in, Random& /*random*/) const override {
    strike("PROBE_SAMPLE_FAULT", in.tensor("id").item<std::int64_t>(), 0, nullptr);
    return {};
  }
};

struct FailingLogger final : Logger {
  struct Options {
    std::string key;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Throws at the first record.");
    spec.option("key", &Options::key, "A password.").secret();
  }
  explicit FailingLogger(const Options& /*options*/) {}
  void log(const Value& /*record*/) override { throw Error("the service is down"); }
};

class Flaky final : public Logger {
 public:
  struct Options {
    std::int64_t fails = 0;
    bool hangs = false;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Writes the steps that it is given to the file `flaky`.");
    spec.option("fails", &Options::fails, "How many calls throw first.");
    spec.option("hangs", &Options::hangs, "It never returns.");
  }
  explicit Flaky(Options options) : options_(options) {}

  void log(const Value& record) override {
    if (options_.hangs) std::this_thread::sleep_for(std::chrono::hours(1));
    if (record["step"] == 2 && options_.fails-- > 0) throw Error("the service is down");
    std::ofstream("flaky", std::ios::app) << record["step"].str() << '\n';
  }

 private:
  Options options_;
};

class Note final : public Callback {
 public:
  struct Options {
    std::string text;
    std::string key = "text/note";
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Adds a text to each record.");
    spec.option("text", &Options::text, "That text.");
    spec.option("key", &Options::key, "Its key.").since("0.2");
  }
  explicit Note(Options options) : options_(std::move(options)) {}
  void after_record(Run& run, const Value& /*record*/) override {
    run.add_to_record(options_.key, options_.text);
  }

 private:
  Options options_;
};

struct Distance final : Callback {
  struct Options {};
  static void describe(Spec<Options>& spec) {
    spec.doc("Logs probe/distance, which is how far the run is from step 5.");
  }
  void after_record(Run& run, const Value& /*record*/) override {
    run.add_to_record("probe/distance", std::abs(run.step() - 5));
  }
};

// The plugin nccl's rendezvous, without a GPU: it prints what it got and ends the process.
struct Meeting final : Communicator {
  struct Options {};
  static void describe(Spec<Options>& spec) { spec.doc("Only meets the other ranks."); }

  Meeting(Options /*options*/, Context& context) {
    const Placement placement = *context.as<Placement>();
    nccl::Rendezvous rendezvous(context, placement);
    const std::string own = Digest().add(std::to_string(getpid())).hex();
    const std::string got = rendezvous.share(own);
    const char* attempt = std::getenv("TORCHELASTIC_RESTART_COUNT");
    std::ofstream(c10::str("met.", attempt != nullptr ? attempt : "0", ".", placement.rank))
        << own << ' ' << got;
    rendezvous.close();
    // Long enough for the others to write, before a failure makes the launcher kill them.
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    std::_Exit(attempt != nullptr && std::string_view(attempt) == "0" ? 1 : 0);
  }

  int rank() const override { return 0; }
  int size() const override { return 0; }
  std::unique_ptr<Work> all_reduce(const at::Tensor& /*tensor*/) override { return {}; }
  std::unique_ptr<Work> reduce_scatter(const at::Tensor& /*rows*/) override { return {}; }
  std::unique_ptr<Work> all_gather(const at::Tensor& /*rows*/) override { return {}; }
  std::unique_ptr<Work> broadcast(const at::Tensor& /*tensor*/) override { return {}; }
  void close() override {}
};

// A lone rank whose collectives are only queued, as NCCL's are, and then never end.
class Queued final : public Communicator {
 public:
  struct Options {
    bool fails = false;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Its collectives never end.");
    spec.option("fails", &Options::fails, "They report an error instead.");
  }
  explicit Queued(Options options) : options_(options) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::unique_ptr<Work> all_reduce(const at::Tensor& /*tensor*/) override {
    return std::make_unique<Endless>(options_.fails);
  }
  std::unique_ptr<Work> reduce_scatter(const at::Tensor& rows) override { return all_reduce(rows); }
  std::unique_ptr<Work> all_gather(const at::Tensor& rows) override { return all_reduce(rows); }
  std::unique_ptr<Work> broadcast(const at::Tensor& tensor) override { return all_reduce(tensor); }
  void close() override {}

 private:
  struct Endless final : Work {
    explicit Endless(bool fails) : fails(fails) {}
    bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
    bool finished() override {
      if (fails && ++polls > 1) throw Error("the peer is gone");
      return false;
    }
    bool fails;
    int polls = 0;
  };

  Options options_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, saboteur, trainyard::Saboteur)
TRAINYARD_EXPORT(checkpointer, brittle, trainyard::Brittle)
TRAINYARD_EXPORT(callback, pace, trainyard::Pace)
TRAINYARD_EXPORT(metric, tripwire, trainyard::Tripwire)
TRAINYARD_EXPORT(logger, failing, trainyard::FailingLogger)
TRAINYARD_EXPORT(communicator, meeting, trainyard::Meeting)
TRAINYARD_EXPORT(communicator, queued, trainyard::Queued)
TRAINYARD_EXPORT(logger, flaky, trainyard::Flaky)
TRAINYARD_EXPORT(callback, note, trainyard::Note)
TRAINYARD_EXPORT(callback, distance, trainyard::Distance)
TRAINYARD_EXPORT(transform, snare, trainyard::Snare)
