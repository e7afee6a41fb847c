// Warnings about columns that can be read, but probably not as their author meant.
#pragma once

#include "moments.hpp"
#include "options.hpp"

namespace trainyard::rows {

/// A few values, such as -999 for "unknown", that would leave no room for the others once scaled.
void warn_of_outliers(const tables::Cells& cells, tables::Columns& columns, const Moments& moments,
                      const Context& context);
/// A year of two digits that is taken for one in the future.
void warn_of_short_years(const tables::Cells& cells, tables::Columns& columns,
                         const Context& context);
/// Categories such as "12 kg".
void warn_of_units(const tables::Cells& cells, const Names& categories, const Context& context);

}  // namespace trainyard::rows
