// Does on purpose what the simulated GPU must catch or count.
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <trainyard/device.hpp>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

at::Tensor ones(at::IntArrayRef shape = 4, at::ScalarType dtype = at::kFloat) {
  return at::ones(shape, at::dtype(dtype).device(at::kCUDA));
}

c10::Stream current_stream() { return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(at::kCUDA); }

void order(const c10::Stream& first, const c10::Stream& then) {
  c10::Event event(at::kCUDA);
  event.record(first);
  event.block(then);
}

// Reads `x` on another stream, which is returned.
c10::Stream read_aside(const at::Tensor& x, bool waits) {
  const c10::Stream side =
      c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(x.device());
  if (waits) order(current_stream(), side);
  const c10::StreamGuard guard(side);
  x.sum();
  return side;
}

void attend(at::ScalarType dtype, std::int64_t key_heads, bool masked) {
  const at::Tensor keys = ones({1, key_heads, 3, 8}, dtype);
  at::scaled_dot_product_attention(ones({1, 4, 3, 8}, dtype), keys, keys,
                                   masked ? std::optional(ones({3, 3}, at::kBool)) : std::nullopt,
                                   0, false, {}, /*enable_gqa=*/true);
}

void use_streams_well() {
  const at::Tensor x = ones();
  order(read_aside(x, true), current_stream());
  x.add_(1);
  const at::Tensor y = ones();
  y.record_stream(read_aside(y, true));
}

void read_download_early() {
  const at::Tensor copy = at::zeros(4, at::TensorOptions().pinned_memory(true));
  copy.copy_(ones(), /*non_blocking=*/true);
  const auto early = copy[0].item<float>();
  current_stream().synchronize();
  throw Error("it read ", std::isnan(early) ? "NaN" : "a number", " and then ",
              copy[0].item<float>());
}

void change_upload_early() {
  const at::Tensor source = at::zeros(4, at::TensorOptions().pinned_memory(true));
  ones().copy_(source, /*non_blocking=*/true);
  source.fill_(1);
  current_stream().synchronize();
}

void be_nondeterministic() {
  at::globalContext().setDeterministicAlgorithms(true, false);
  const std::shared_ptr<void> undo(
      nullptr, [](void*) { at::globalContext().setDeterministicAlgorithms(false, false); });
  at::replication_pad2d_backward(ones({1, 1, 4, 4}), ones({1, 1, 2, 2}), {1, 1, 1, 1});
}

void choose_attention_kernels() {
  attend(at::kBFloat16, 2, true);  // cuDNN
  at::globalContext().setSDPUseCuDNN(false);
  attend(at::kBFloat16, 2, false);  // Flash
  attend(at::kBFloat16, 4, true);   // Efficient
  attend(at::kBFloat16, 2, true);   // Math
  attend(at::kFloat, 2, false);     // Math
  at::globalContext().setSDPUseCuDNN(true);
}

void wait_and_upload() {
  ones().sum().item();
  ones().nonzero();
  ones().cpu();
  at::ones(4).to(at::kCUDA, at::kFloat, /*non_blocking=*/true);
  upload(at::ones(4), at::kCUDA);
  ones(1 << 20);
}

std::map<std::string, std::function<void()>> faults_for(Collectives& ranks) {
  return {
      {"mixed devices", [] { ones() + at::ones(4); }},
      {"two GPUs", [] { ones() + at::ones(4, at::Device(at::kCUDA, 1)); }},
      {"mixed types", [] { at::dot(ones(), ones(4, at::kHalf)); }},
      {"missing operator", [] { at::histogram(ones(), 2); }},
      {"missing type", [] { ones({2, 2}, at::kLong).mm(ones({2, 2}, at::kLong)); }},
      {"nondeterminism", be_nondeterministic},
      {"bad index", [] { at::embedding(ones({1, 2}), ones(1, at::kLong)); }},
      {"host read", [] { throw Error("it read ", *ones().const_data_ptr<float>()); }},
      {"read too early", [] { read_aside(ones(), false); }},
      {"written too early",
       [] {
         const at::Tensor x = ones();
         x.record_stream(read_aside(x, true));
         x.add_(1);
       }},
      {"freed too early", [] { read_aside(ones(), true); }},
      {"download read too early", read_download_early},
      {"upload changed too early", change_upload_early},
      {"streams used well", use_streams_well},
      {"attention", choose_attention_kernels},
      {"waits and uploads", wait_and_upload},
      {"collectives differ", [&ranks] { ranks.all_reduce(ones(4 + ranks.rank())); }},
  };
}

class Planted final : public Callback {
 public:
  struct Options {
    std::vector<std::string> faults;
  };
  static void describe(Spec<Options>& spec) {
    spec.doc("Commits faults after each update, and logs what each one throws.");
    spec.option("faults", &Options::faults, "Their names.");
  }
  Planted(Options options, Context& context) : options_(std::move(options)), context_(context) {}

  void after_update(Run& /*run*/) override {
    for (const std::string& name : options_.faults) {
      try {
        faults_for(*context_.as<Collectives>()).at(name)();
        messages_[name] = "nothing was thrown";
      } catch (const std::exception& error) {
        messages_[name] = error.what();
      }
    }
  }

  void after_record(Run& run, const Value& /*record*/) override {
    for (const auto& [name, message] : messages_) run.add_to_record("planted/" + name, message);
  }

 private:
  Options options_;
  Context& context_;
  std::map<std::string, std::string> messages_;
};

// Its backward pass needs a gigabyte.
struct Greedy final : Model {
  struct Options {};
  static void describe(Spec<Options>& spec) { spec.doc("The identity.").input("x").output("y"); }

  Fields forward(const Fields& in) override {
    const at::Tensor y = in.tensor("x") + 0;
    if (y.requires_grad()) y.register_hook([](const at::Tensor&) { ones(1 << 28); });
    return {{"y", y + 0}};
  }
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(callback, planted, trainyard::Planted)
TRAINYARD_EXPORT(model, greedy, trainyard::Greedy)
