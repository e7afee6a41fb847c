#include "train/flops.hpp"

#include <ATen/core/function_schema.h>
#include <torch/csrc/autograd/function.h>

#include "graph/recompute.hpp"
#include "trainyard/device.hpp"

namespace trainyard::host {
namespace {

using Inputs = c10::ArrayRef<const c10::IValue>;

thread_local double counted = 0;
thread_local bool inside = false;  // Of a counted operator, which may call itself or another.

double elements(const c10::IValue& tensor) {
  return static_cast<double>(tensor.toTensor().numel());
}
double size(const c10::IValue& tensor, int dimension) {
  return static_cast<double>(tensor.toTensor().size(dimension));
}

// Each element of `side` meets one slice of the weight.
double convolution(const c10::IValue& side, const c10::IValue& weight) {
  return 2 * elements(side) * elements(weight) / size(weight, 0);
}

double convolution_forward(Inputs in) {
  if (in[6].toBool()) return convolution(in[0], in[1]);  // It is transposed.
  double shrinking = size(in[0], 1) / size(in[1], 0);
  for (const std::int64_t stride : in[3].toIntVector()) shrinking *= static_cast<double>(stride);
  return convolution(in[0], in[1]) / shrinking;  // As if it were padded.
}

double convolution_backward(Inputs in) {
  const c10::List<bool> wanted = in[10].toBoolList();
  return convolution(in[in[7].toBool() ? 1 : 0], in[2]) *
         ((wanted[0] ? 1 : 0) + (wanted[1] ? 1 : 0));
}

// Two products in the forward pass and four in the backward pass, or half of each if it is causal.
double attention(const at::RecordFunction& call) {
  const c10::FunctionSchema schema = *call.operator_schema();
  const auto input = [&](const char* name) -> const c10::IValue& {
    return call.inputs()[*schema.argumentIndexWithName(name)];
  };
  double keys = size(input("key"), -2);  // That a query meets, on average.
  if (input("key").toTensor().dim() == 3) {
    const at::Tensor starts = host_copy(input("cum_seq_k").toTensor());
    keys = starts.defined()
               ? starts.diff().to(at::kDouble).square().sum().item<double>() / size(input("key"), 0)
               : static_cast<double>(input("max_k").toInt());
  }
  return elements(input("query")) * keys * (schema.name().ends_with("backward") ? 8 : 4) /
         (input("is_causal").toBool() ? 2 : 1);
}

std::optional<double> flops_of(const at::RecordFunction& call) {
  std::string_view name = call.name();
  if (!name.starts_with("aten::")) return std::nullopt;
  name.remove_prefix(std::strlen("aten::"));
  const Inputs in = call.inputs();
  if (name == "mm" || name == "bmm" || name == "_grouped_mm")
    return 2 * elements(in[0]) * size(in[1], -1);
  if (name == "addmm" || name == "addmm_" || name == "baddbmm")
    return 2 * elements(in[1]) * size(in[2], -1);
  if (name == "convolution") return convolution_forward(in);
  if (name == "convolution_backward") return convolution_backward(in);
  for (const char* kernel :
       {"_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_cudnn_attention", "_flash_attention_"}) {
    if (name.starts_with(kernel)) return attention(call);
  }
  return std::nullopt;
}

struct Counted final : at::ObserverContext {
  Counted() { inside = true; }
  ~Counted() override { inside = false; }
};

std::unique_ptr<at::ObserverContext> observe(const at::RecordFunction& call) {
  const bool recomputes = second_run() == SecondRun::forward ||
                          (at::GradMode::is_enabled() && torch::autograd::get_current_node());
  const std::optional<double> flops = inside || recomputes ? std::nullopt : flops_of(call);
  if (!flops) return nullptr;
  counted += *flops;
  return std::make_unique<Counted>();
}

}  // namespace

FlopCounter::FlopCounter()
    : callback_(
          at::addThreadLocalCallback(at::RecordFunctionCallback(observe).needsInputs(true).scopes(
              {at::RecordScope::FUNCTION}))) {
  counted = 0;
}

FlopCounter::~FlopCounter() { at::removeCallback(callback_); }

double FlopCounter::flops() const { return counted; }

}  // namespace trainyard::host
