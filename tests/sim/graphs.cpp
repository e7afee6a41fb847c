#include "graphs.hpp"

#include <ATen/core/GraphImplInterface.h>
#include <c10/util/ScopeExit.h>

#include "launch.hpp"

namespace trainyard::sim {
namespace {

struct Work {
  std::string site;
  std::function<void()> again;
};

class Graph;
thread_local Graph* capturing = nullptr;

class Graph final : public at::GraphImplInterface {
 public:
  explicit Graph(const at::GraphImplArgs& /*arguments*/) {}

  void capture_begin(c10::MempoolId_t shared, at::GraphCaptureMode /*mode*/) override {
    static auto& pools = *new std::vector<std::weak_ptr<Pool>>(1);
    stream = current_stream(at::kCUDA);
    if (stream->id() == 0) refuse("the default stream cannot be captured");
    if (capturing != nullptr) refuse("a capture began within another");
    pool_ = shared.first == 0 ? make_pool(stream->device()) : pools.at(shared.first).lock();
    number_ = shared.first == 0 ? pools.size() : shared.first;
    if (shared.first == 0) pools.emplace_back(pool_);
    draws_ = cpu_generator(stream->device()).get_state();
    begin_capture(pool_);
    capturing = this;
  }

  void capture_end() override {
    if (capturing != this) refuse("a capture ended that had not begun");
    capturing = nullptr;
    end_capture(*stream);
    cpu_generator(stream->device()).set_state(draws_);
  }

  void replay() override {
    note_kernel("graph launches");
    begin_replay(*pool_);
    const auto leave = c10::make_scope_exit([] {
      end_replay();
      replayed_site().clear();
    });
    for (const Work& one : work) {
      replayed_site() = one.site;
      one.again();
    }
  }

  void instantiate() override {}
  void reset() override { work.clear(); }
  c10::MempoolId_t pool() const override { return {number_, 0}; }
  void enable_debug_mode() override {}
  void debug_dump(const std::string& /*path*/) override {}

  std::optional<c10::Stream> stream;
  std::vector<Work> work;

 private:
  std::shared_ptr<Pool> pool_;
  std::size_t number_ = 0;
  at::Tensor draws_;
};

std::vector<at::Tensor> tensors_in(std::span<const c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values)
    with_each_tensor(value, [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  return tensors;
}

}  // namespace

bool is_captured(c10::Stream stream) { return capturing != nullptr && capturing->stream == stream; }
bool is_capturing() { return capturing != nullptr && is_captured(current_stream(at::kCUDA)); }

void forbid_in_capture(const std::string& what) {
  if (capturing != nullptr) refuse(what + " is not permitted while a graph is being captured");
}

void add_to_graph(std::function<void()> work) {
  capturing->work.push_back({is_counting() ? call_site() : "a graph", std::move(work)});
}

at::Tensor remembered(const at::Tensor& tensor) {
  if (tensor.is_cpu()) {
    if (tensor.dim() > 0) return tensor;
    const at::Tensor copy = tensor.clone();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
      copy.unsafeGetTensorImpl()->set_wrapped_number(true);
    return copy;
  }
  const c10::Storage& storage = tensor.storage();
  return tensor_over(c10::Storage({}, storage.nbytes(), {storage.mutable_data(), tensor.device()}),
                     tensor, c10::DispatchKey::CUDA);
}

void run_and_capture(BoxedKernel kernel, const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (!is_capturing() || op.schema().name() == "aten::resize_") return kernel(op, stack);
  const auto last = [](const torch::jit::Stack& all, std::size_t count) {
    return std::span(all).last(count);
  };
  const auto given = last(*stack, op.schema().arguments().size());
  torch::jit::Stack arguments(given.begin(), given.end());
  kernel(op, stack);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  for (c10::IValue& argument : arguments) argument = with_each_tensor(argument, remembered);
  std::vector<at::Tensor> results = tensors_in(last(*stack, op.schema().returns().size()));
  for (at::Tensor& result : results) result = remembered(result);
  add_to_graph([=] {
    torch::jit::Stack again = arguments;
    kernel(op, &again);
    const std::vector<at::Tensor> fresh = tensors_in(again);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const c10::Storage &to = results[i].storage(), &from = fresh[i].storage();
      if (to.data() != from.data())
        std::memcpy(host_address(to.data()), host_address(from.data()), to.nbytes());
    }
  });
}

}  // namespace trainyard::sim

namespace at {
using SimulatedGraph = trainyard::sim::Graph;
REGISTER_GRAPH_IMPL(CUDA, SimulatedGraph)
}  // namespace at
