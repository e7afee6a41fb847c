#include "trainyard/literals.hpp"

#include <ATen/ATen.h>

namespace trainyard {

at::Tensor bytes_tensor(std::string_view bytes) {
  at::Tensor tensor = at::empty({std::ssize(bytes)}, at::kByte);
  std::ranges::copy(bytes, static_cast<char*>(tensor.data_ptr()));
  return tensor;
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
  if (value.is_number()) return at::scalar_tensor(value.as_number(), at::kFloat);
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
