// Arrow's failures as exceptions.
#pragma once

#include <arrow/result.h>

#include <trainyard/error.hpp>

namespace trainyard::tables {

inline void check(const arrow::Status& status) {
  if (!status.ok()) throw Error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace trainyard::tables
