#pragma once

#include <trainyard/value.hpp>

namespace trainyard {

/// The bytes of a Parquet file. A column whose values are of several kinds becomes text.
std::string parquet_of(const std::vector<std::string>& names,
                       const std::vector<Value::List>& columns);

}  // namespace trainyard
