// Plain values as fields.
#pragma once

#include <functional>

#include "trainyard/fields.hpp"
#include "trainyard/value.hpp"

namespace trainyard {

/// uint8 [size]
TRAINYARD_API at::Tensor bytes_tensor(std::string_view bytes);
/// A float32 scalar. Throws Error if the number is finite and too large for that.
TRAINYARD_API Field float_field(double number);

/// A list of numbers, or of tensors of one shape, is a tensor; as float32 if any of them is.
TRAINYARD_API Field list_field(std::vector<Field> items);
/// Whole numbers become int64 and others float32. None is an empty list, or absent from a table.
TRAINYARD_API Field field_of(const Value& value);

/// NestedFields that can also give the object as its file has it: with its nulls, and with every
/// digit of its numbers.
TRAINYARD_API Field exact_object(Fields fields, std::function<Value()> original);
/// The way back from a field. A float32 has no more digits than it needs.
TRAINYARD_API Value value_of(const Field& field);

}  // namespace trainyard
