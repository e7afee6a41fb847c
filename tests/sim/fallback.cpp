// Runs the CPU's kernel of any operator on the bytes of device tensors.
#include "launch.hpp"
#include "rules.hpp"

namespace trainyard::sim {
namespace {

// Only CUDA's softmax reads one type and writes another.
std::optional<at::ScalarType> unmix_softmax(const std::string& name,
                                            std::span<c10::IValue> arguments) {
  if ((name == "_softmax" || name == "_log_softmax") && arguments[2].toBool()) {
    arguments[0] = arguments[0].toTensor().to(at::kFloat);
    arguments[2] = false;
  }
  if (!name.ends_with("softmax_backward_data")) return std::nullopt;
  return std::exchange(arguments[3], arguments[0].toTensor().scalar_type()).toScalarType();
}

void note_convolution() {
  const at::Context& settings = at::globalContext();
  note_kernel(c10::str("convolution", settings.allowTF32CuDNN() ? ", TF32 allowed" : "",
                       settings.benchmarkCuDNN() ? ", autotuned" : ""));
}

// Runs the kernel that only works out shapes. False if there is none, or nothing to skip.
bool run_dry(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  bool is_large = false, resizes = false;
  torch::jit::Stack shapes;
  for (const c10::IValue& argument : arguments) {
    shapes.push_back(with_each_tensor(argument, [&](const at::Tensor& tensor) {
      is_large |= is_skipped(tensor);
      resizes |= tensor.numel() == 0;
      return tensor.dim() == 0 ? tensor
                               : at::empty_strided(tensor.sizes(), tensor.strides(),
                                                   tensor.options().device(at::kMeta));
    }));
  }
  if (!is_large || resizes) return false;
  torch::jit::Stack results;
  if (schema.is_mutable()) {
    for (std::size_t i = 0; i < arguments.size() && results.size() < schema.returns().size(); ++i) {
      if (schema.arguments()[i].alias_info() != nullptr) results.push_back(arguments[i]);
    }
  } else if (op.hasKernelForDispatchKey(c10::DispatchKey::Meta)) {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &shapes);
    for (const c10::IValue& result : shapes) {
      results.push_back(with_each_tensor(result, [](const at::Tensor& tensor) {
        return blank(tensor.sizes(), tensor.strides(), tensor.scalar_type());
      }));
    }
  } else {
    return false;
  }
  torch::jit::drop(*stack, arguments.size());
  stack->insert(stack->end(), results.begin(), results.end());
  return true;
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string name = name_of(schema);
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  const at::ArrayRef<c10::IValue> given(arguments.data(), arguments.size());
  check_arguments(schema, given);
  const bool waits = synchronizes(schema, given);
  if (name == "convolution") note_convolution();

  Launch launch(name, launches_of(schema, given));
  std::optional<at::ScalarType> result_type;
  std::vector<std::pair<at::Tensor, at::Tensor>> widened;  // Written arguments, and their float32.
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = schema.arguments()[i];
    const bool written = formal.alias_info() != nullptr && formal.alias_info()->isWrite();
    if (arguments[i].isDevice())
      launch.moment(std::exchange(arguments[i], at::Device(at::kCPU)).toDevice());
    arguments[i] = with_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (tensor.is_cpu() && may_stay_on_cpu(op, formal, tensor)) return tensor;
      at::Tensor alias = launch.on_cpu(tensor, written ? Access::write : Access::read,
                                       passes_over(schema, formal));
      if (!is_product(schema) || !has_16_bits(alias)) return alias;
      result_type = alias.scalar_type();
      if (is_skipped(alias)) return blank(alias.sizes(), alias.strides(), at::kFloat);
      return written ? widened.emplace_back(alias, alias.to(at::kFloat)).second
                     : alias.to(at::kFloat);
    });
  }
  if (const auto at = schema.argumentIndexWithName("generator")) {
    arguments[*at] =
        cpu_generator(launch.moment().stream.device(), arguments[*at].toOptional<at::Generator>());
  }
  if (const auto type = unmix_softmax(name, arguments)) result_type = type;

  try {
    if (!is_dry() || !run_dry(op, stack))
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  } catch (const c10::IndexError&) {
    refuse("device-side assert triggered in " + name);  // All that a real GPU would say.
  }
  for (const auto& [alias, wide] : widened) alias.resize_(wide.sizes()).copy_(wide);
  launch.update_shapes();
  for (c10::IValue& result : std::span(*stack).last(schema.returns().size())) {
    result = with_each_tensor(result, [&](const at::Tensor& tensor) {
      if (!widened.empty()) return launch.on_device(widened.front().first);
      if (result_type && is_skipped(tensor))
        return launch.on_device(blank(tensor.sizes(), tensor.strides(), *result_type));
      return launch.on_device(result_type ? tensor.to(*result_type) : tensor);
    });
  }
  if (waits) synchronize(launch.moment().stream, name);
}

// The CPU's kernels for views touch no data, and keep the device of their input.
void run_view(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

void run_missing(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  refuse("CUDA has no kernel for " + name_of(op.schema()));
}

}  // namespace

void install_fallback(torch::Library& aten) {
  using Key = c10::DispatchKey;
  using torch::CppFunction;
  const std::set<std::string> views{"view",   "as_strided",   "_reshape_alias",
                                    "unfold", "view_as_real", "view_as_complex",
                                    "set_",   "is_set_to"};
  // On a GPU each of these is one kernel, although LibTorch composes it from others for the CPU.
  const std::set<std::string> whole{"convolution", "convolution_backward", "native_group_norm"};
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& id : dispatcher.getAllOpNames()) {
    const c10::OperatorHandle op = *dispatcher.findOp(id);
    if (!id.name.starts_with("aten::") || !op.hasSchema() || op.hasKernelForDispatchKey(Key::CUDA))
      continue;
    const std::string name = name_of(op.schema());
    const std::string full = c10::toString(id);
    const bool is_whole = (whole.contains(name) || name.starts_with("_foreach_")) &&
                          !id.overload_name.ends_with("out");
    if (is_cpu_only(op.schema())) {
      if (!op.hasComputedKernelForDispatchKey(Key::CUDA))
        aten.impl(full.c_str(), CppFunction::makeFromBoxedFunction<run_missing>());
    } else if (views.contains(name) && op.hasKernelForDispatchKey(Key::CPU)) {
      aten.impl(full.c_str(), CppFunction::makeFromBoxedFunction<run_view>());
    } else if (is_whole || op.hasKernelForDispatchKey(Key::CPU)) {
      aten.impl(full.c_str(), CppFunction::makeFromBoxedFunction<capturable<run_on_cpu>>());
    }
  }
}

}  // namespace trainyard::sim
