#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "terms.hpp"

namespace trainyard::formulas {
namespace {

using torch::jit::Stack;
using Body = std::function<IValue(const Stack&, Frame&)>;

void add(Operators& to, const std::string& signature, Body body) {
  c10::FunctionSchema schema = torch::jit::parseSchema(signature);
  to[schema.name()].push_back({schema, [body = std::move(body)](Stack& stack, Frame& frame) {
                                 stack = {body(stack, frame)};
                               }});
}

at::Tensor normal(at::IntArrayRef shape, Frame& frame) {
  return frame.around.normal(shape, frame.key.fork(frame.draws++).bits());
}

at::Tensor uniform(at::IntArrayRef shape, Frame& frame) {
  return at::special_ndtr(normal(shape, frame)).clamp_max_(1 - 0x1p-24);
}

at::Tensor whole(std::int64_t low, std::int64_t high, at::IntArrayRef shape, Frame& frame) {
  constexpr double kMostChoices = 1 << 20;  // Beyond that, float32 would favour some.
  const double choices = static_cast<double>(high) - static_cast<double>(low);
  if (choices < 1 || choices > kMostChoices)
    throw Error("randint needs 1 to ", std::llround(kMostChoices), " choices, got ", choices);
  return (uniform(shape, frame).to(at::kDouble) * choices).to(at::kLong) + low;
}

at::Tensor floating(const IValue& value) {
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.is_floating_point())
    throw Error("it needs floating-point numbers, and not ", dtype_name(tensor.scalar_type()),
                "; add .float()");
  return tensor;
}

void add_random(Operators& to) {
  for (const auto& [name, draw] : {std::pair("randn", &normal), {"rand", &uniform}}) {
    add(to, c10::str(name, "(int[] size, *, Device? device=None) -> Tensor"),
        [draw](const Stack& in, Frame& frame) { return draw(in[0].toIntVector(), frame); });
    add(to, c10::str(name, "_like(Tensor self) -> Tensor"), [draw](const Stack& in, Frame& frame) {
      return draw(floating(in[0]).sizes(), frame).to(in[0].toTensor().dtype());
    });
  }
  add(to, "randint(int low, int high, int[] size) -> Tensor", [](const Stack& in, Frame& frame) {
    return whole(in[0].toInt(), in[1].toInt(), in[2].toIntVector(), frame);
  });
  add(to, "randint(int high, int[] size) -> Tensor", [](const Stack& in, Frame& frame) {
    return whole(0, in[0].toInt(), in[1].toIntVector(), frame);
  });
  add(to, "normal(Tensor mean, Tensor std) -> Tensor", [](const Stack& in, Frame& frame) {
    const at::Tensor &mean = in[0].toTensor(), &spread = in[1].toTensor();
    return mean.detach() +
           spread.detach() * normal(at::infer_size(mean.sizes(), spread.sizes()), frame);
  });
  add(to, "bernoulli(Tensor self) -> Tensor", [](const Stack& in, Frame& frame) {
    const at::Tensor chances = floating(in[0]);
    return (uniform(chances.sizes(), frame) < chances).to(chances.dtype());
  });
  // The largest of weight / exponential draw, which is how PyTorch samples without replacement.
  add(to, "multinomial(Tensor self, int num_samples) -> Tensor", [](const Stack& in, Frame& frame) {
    const at::Tensor weights = floating(in[0]).detach();
    return std::get<1>((weights / -uniform(weights.sizes(), frame).log()).topk(in[1].toInt(), -1));
  });
  add(to, "dropout(Tensor self, float p=0.5, bool? training=None) -> Tensor",
      [](const Stack& in, Frame& frame) {
        const at::Tensor x = floating(in[0]);
        const double share = in[1].toDouble();
        if (share < 0 || share >= 1) throw Error("`p` must be at least 0 and below 1, got ", share);
        if (!in[2].toOptional<bool>().value_or(frame.around.training)) return x;
        return x * (uniform(x.sizes(), frame) >= share) / (1 - share);
      });
}

void add_conveniences(Operators& to) {
  const auto on_tensor = [&](const std::string& signature, auto body) {
    add(to, signature,
        [body](const Stack& in, Frame& /*frame*/) { return IValue(body(in[0].toTensor(), in)); });
  };
  using T = const at::Tensor&;
  using S = const Stack&;
  for (const auto& [name, type] : {std::pair("float", at::kFloat),
                                   {"double", at::kDouble},
                                   {"half", at::kHalf},
                                   {"bfloat16", at::kBFloat16},
                                   {"long", at::kLong},
                                   {"int", at::kInt},
                                   {"byte", at::kByte},
                                   {"bool", at::kBool}})
    on_tensor(c10::str(name, "(Tensor self) -> Tensor"), [type](T x, S) { return x.to(type); });
  add(to, "float(Scalar self) -> float",
      [](S in, Frame& /*frame*/) { return in[0].toScalar().toDouble(); });
  add(to, "int(Scalar self) -> int",
      [](S in, Frame& /*frame*/) { return in[0].toScalar().toLong(); });
  on_tensor("len(Tensor self) -> int", [](T x, S) { return x.size(0); });
  on_tensor("dim(Tensor self) -> int", [](T x, S) { return x.dim(); });
  on_tensor("numel(Tensor self) -> int", [](T x, S) { return x.numel(); });
  on_tensor("size(Tensor self) -> int[]", [](T x, S) { return x.sizes().vec(); });
  on_tensor("size(Tensor self, int dim) -> int", [](T x, S in) { return x.size(in[1].toInt()); });
  on_tensor("normalize(Tensor self, float p=2., int dim=1, float eps=1e-12) -> Tensor",
            [](T x, S in) {
              return x / at::linalg_vector_norm(x, in[1].toDouble(), in[2].toInt(), true)
                             .clamp_min(in[3].toDouble());
            });
  // Unlike PyTorch's, it leaves its argument as it is.
  on_tensor("requires_grad_(Tensor self) -> Tensor",
            [](T x, S) { return x.requires_grad() ? x : x.detach().requires_grad_(); });
  on_tensor("grad(Tensor output, Tensor input) -> Tensor", [](T y, S in) {
    const at::Tensor& x = in[1].toTensor();
    if (!x.requires_grad())
      throw Error("the input records no gradient; add .requires_grad_() where it is made");
    const at::Tensor slope =
        y.requires_grad() ? torch::autograd::grad({y}, {x}, {at::ones_like(y)}, true,
                                                  /*create_graph=*/true, /*allow_unused=*/true)[0]
                          : at::Tensor();
    if (!slope.defined()) throw Error("the output was not computed from this input");
    return slope;
  });
}

}  // namespace

const Operators& builtins() {
  static const Operators all = [] {
    Operators table;
    add_random(table);
    add_conveniences(table);
    return table;
  }();
  return all;
}

}  // namespace trainyard::formulas
