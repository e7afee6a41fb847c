#include "trainyard/literals.hpp"

#include <ATen/ATen.h>

#include <charconv>

#include "trainyard/error.hpp"

namespace trainyard {
namespace {

struct ExactObject final : Queryable {
  static constexpr const char* kInterface = "exact-object/1";

  ExactObject(Fields fields, std::function<Value()> original)
      : nested(std::move(fields)), original(std::move(original)) {}
  void* query(std::string_view name) override {
    return name == kInterface ? this : nested.query(name);
  }

  NestedFields nested;
  std::function<Value()> original;
};

Value nested_lists(const at::Tensor& tensor) {
  if (tensor.dim() > 0) {
    Value::List items;
    for (const at::Tensor& part : tensor.unbind()) items.push_back(nested_lists(part));
    return Value::list(std::move(items));
  }
  if (tensor.scalar_type() == at::kBool) return tensor.item<bool>();
  if (!tensor.is_floating_point()) return tensor.item<std::int64_t>();
  if (tensor.scalar_type() == at::kDouble) return tensor.item<double>();
  std::array<char, 32> digits{};
  std::to_chars(digits.data(), digits.data() + digits.size(), tensor.item<float>());
  return std::strtod(digits.data(), nullptr);
}

}  // namespace

Field exact_object(Fields fields, std::function<Value()> original) {
  return {std::make_shared<ExactObject>(std::move(fields), std::move(original))};
}

Value value_of(const Field& field) {
  if (field.is_text()) return field.text();
  if (field.is_list()) {
    Value::List items;
    for (const Field& item : field.list()) items.push_back(value_of(item));
    return Value::list(std::move(items));
  }
  const auto* nested = field.is_object() ? field.object().as<NestedFields>() : nullptr;
  if (nested == nullptr) return nested_lists(field.tensor().cpu());
  if (const auto* exact = field.object().as<ExactObject>()) return exact->original();
  Value table = Value::table();
  for (const auto& [name, item] : nested->fields) table.set(name, value_of(item));
  return table;
}

at::Tensor bytes_tensor(std::string_view bytes) {
  at::Tensor tensor = at::empty({std::ssize(bytes)}, at::kByte);
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
}

Field float_field(double number) {
  if (std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max())
    throw Error("the number ", number, " is too large for float32; scale it down");
  return at::scalar_tensor(number, at::kFloat);
}

Field list_field(std::vector<Field> items) {
  Tensors tensors;
  for (const Field& item : items) {
    if (!item.is_tensor() || item.tensor().scalar_type() == at::kByte ||
        item.tensor().sizes() != items.front().tensor().sizes())
      return items;
    tensors.push_back(item.tensor());
  }
  return items.empty() ? Field(std::move(items)) : Field(at::stack(tensors));
}

Field field_of(const Value& value) {
  if (value.is_text()) return value.as_text();
  if (value.type() == Value::Type::boolean) return at::scalar_tensor(value.as_bool(), at::kBool);
  if (value.type() == Value::Type::integer) return at::scalar_tensor(value.as_integer(), at::kLong);
  if (value.is_number()) return float_field(value.as_number());
  if (!value.is_table()) {
    std::vector<Field> items;
    for (const Value& item : value.items()) items.push_back(field_of(item));
    return list_field(std::move(items));
  }
  Fields fields;
  for (const auto& [key, item] : value.entries()) {
    if (!item.is_none()) fields.set(key, field_of(item));
  }
  return {std::make_shared<NestedFields>(std::move(fields))};
}

}  // namespace trainyard
