// Which two columns hold pairs of texts.
#pragma once

#include "options.hpp"

namespace trainyard::rows {

/// For a table whose pipeline does not name them. Throws OptionError unless it is clear.
Names find_pair(tables::Columns& columns, const Context& context);
/// For new data: the first of the trained columns that it has, or else its only column of text.
std::string find_single(const Names& trained, tables::Columns& columns);

}  // namespace trainyard::rows
