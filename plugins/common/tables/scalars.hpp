// Arrow's values as Trainyard's.
#pragma once

#include <arrow/type_fwd.h>

#include <trainyard/trainyard.hpp>

namespace trainyard::tables {

/// Null gives nothing. Whole numbers become int64, others float32, and dates and the like text.
std::optional<Field> field_of(const arrow::Scalar& scalar);
/// With all the digits of its doubles. A struct's nulls stand for keys that only other rows have.
Value exact_value(const arrow::Scalar& scalar);

}  // namespace trainyard::tables
