#include "rules.hpp"

#include "counts.hpp"

namespace trainyard::sim {
namespace {

using Arguments = at::ArrayRef<c10::IValue>;

bool among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool is_on_device(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().is_cuda();
}

bool has_no_deterministic_kernel(const std::string& name, Arguments arguments) {
  if (name == "nll_loss2d_forward") return arguments[3].toInt() != at::Reduction::None;
  if (name.ends_with("_backward") &&
      (name.starts_with("replication_pad") || name.starts_with("reflection_pad") ||
       name.starts_with("grid_sampler") || name.starts_with("fractional_max_pool") ||
       name.starts_with("_adaptive_avg_pool")))
    return true;
  return among(
      name, {"upsample_linear1d_backward", "upsample_bilinear2d_backward",
             "upsample_bicubic2d_backward", "upsample_trilinear3d_backward",
             "_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward",
             "avg_pool3d_backward", "adaptive_max_pool2d_backward", "_ctc_loss_backward", "histc"});
}

}  // namespace

std::string name_of(const c10::FunctionSchema& schema) {
  return schema.name().substr(std::strlen("aten::"));
}

bool is_cpu_only(const c10::FunctionSchema& schema) {
  static const std::set<std::string> names{
#include "cpu_only.inc"
  };
  const std::string& overload = schema.overload_name();
  return names.contains(name_of(schema) + (overload.empty() ? "" : "." + overload));
}

bool is_product(const c10::FunctionSchema& schema) {
  return among(name_of(schema), {"mm", "addmm", "addmm_", "bmm", "baddbmm", "baddbmm_", "mv",
                                 "addmv", "dot", "convolution", "convolution_backward"});
}

bool may_stay_on_cpu(const c10::OperatorHandle& op, const c10::Argument& formal,
                     const at::Tensor& tensor) {
  const std::string name = name_of(op.schema());
  if (formal.name() == "indices") return among(name, {"index", "_index_put_impl_"});
  if (tensor.dim() > 0 || formal.alias_info() != nullptr) return false;
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number() || formal.name() == "lr") return true;
  if (name.starts_with("lerp")) return formal.name() == "weight";
  if (name.starts_with("addcmul")) return formal.name() == "tensor2";
  if (name.starts_with("clamp") || name.starts_with("addcdiv")) return false;
  return op.hasTag(at::Tag::pointwise) || formal.name() == "value" || formal.name() == "values" ||
         (name.starts_with("_foreach_") && formal.type()->kind() == c10::TypeKind::TensorType);
}

bool synchronizes(const c10::FunctionSchema& schema, Arguments arguments) {
  const std::string name = name_of(schema);
  if (name == "where")  // It uploads a number that is on the CPU.
    return !std::ranges::all_of(arguments, is_on_device);
  if (name == "repeat_interleave") return arguments[1].isNone();
  if (among(name, {"masked_fill_", "index_fill_"})) return is_on_device(arguments.back());
  if (among(name, {"index", "_index_put_impl_"})) {
    // Assigning one number under a mask is masked_fill.
    const bool fills = name != "index" && !is_on_device(arguments[2]);
    return std::ranges::any_of(arguments[1].toListRef(), [&](const c10::IValue& index) {
      if (!index.isTensor() || !index.toTensor().defined()) return false;
      return !is_on_device(index) || (index.toTensor().scalar_type() == at::kBool && !fills);
    });
  }
  return among(
      name, {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "histc",
             "_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"});
}

std::int64_t launches_of(const c10::FunctionSchema& schema, Arguments arguments) {
  const std::string name = name_of(schema);
  if (among(name, {"resize_", "_local_scalar_dense"})) return 0;
  if (!name.starts_with("_foreach_")) return 1;
  const std::vector<at::Tensor> first = arguments[0].toTensorVector();
  for (const c10::IValue& argument : arguments) {
    if (is_on_device(argument) && argument.toTensor().dtype() != first[0].dtype())
      return std::ssize(first);
    if (!argument.isTensorList()) continue;
    const std::vector<at::Tensor> list = argument.toTensorVector();
    const auto dtype = (name == "_foreach_copy_" ? list : first)[0].dtype();
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (list[i].dtype() != dtype || !list[i].is_non_overlapping_and_dense() ||
          list[i].sizes() != first[i].sizes() ||
          (list[i].strides() != first[i].strides() &&
           !(list[i].is_contiguous() && first[i].is_contiguous())))
        return std::ssize(first);
    }
  }
  return 1;
}

int passes_over(const c10::FunctionSchema& schema, const c10::Argument& formal) {
  const std::string name = name_of(schema);
  if (formal.name() == "self" &&
      among(name, {"index", "index_select", "gather", "nll_loss_forward", "nll_loss_backward",
                   "index_add_", "index_copy_", "scatter_", "scatter_add_", "_index_put_impl_",
                   "resize_"}))
    return 0;
  const bool updates = formal.alias_info() != nullptr && formal.alias_info()->isWrite() &&
                       !formal.is_out() && formal.name() != "grads";
  const bool overwrites = among(name, {"fill_", "zero_", "normal_", "uniform_", "bernoulli_",
                                       "_foreach_copy_", "_foreach_zero_"});
  return updates && !overwrites ? 2 : 1;
}

void check_arguments(const c10::FunctionSchema& schema, Arguments arguments) {
  const std::string name = name_of(schema);
  if (at::globalContext().deterministicAlgorithms() && has_no_deterministic_kernel(name, arguments))
    refuse(name + " has no deterministic kernel on CUDA");
  if (!is_product(schema) && !among(name, {"native_layer_norm", "native_group_norm"})) return;
  std::set<at::ScalarType> types;
  for (const c10::IValue& argument : arguments) {
    if (is_on_device(argument)) types.insert(argument.toTensor().scalar_type());
  }
  if (types.size() > 1)
    refuse(c10::str(name, " mixes the types ", *types.begin(), " and ", *types.rbegin()));
  if (at::isIntegralType(*types.begin(), /*includeBool=*/true))
    refuse(c10::str("CUDA has no ", name, " for the type ", *types.begin()));
}

}  // namespace trainyard::sim
