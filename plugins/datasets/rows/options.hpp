#pragma once

#include "../../common/folders/parts.hpp"
#include "../../common/tables/columns.hpp"
#include "../classes.hpp"

namespace trainyard::rows {

using tables::Names;

struct Options : tables::Dialect, tables::Spelling, PartOptions, ClassOptions {
  Paths files;
  std::optional<Names> columns;
  std::map<std::string, std::string> texts;
  std::optional<Names> pair;

  std::optional<Names> features;
  Names ignore;
  Names categorical;
  std::int64_t max_categories = 200;

  Names target;
  std::string task = "auto";
  std::optional<std::string> separator;

  /// Whether `features` means every column that has no other use.
  bool takes_all() const { return features == Names{"*"}; }
};

void describe(Spec<Options>& spec);

/// Whether an option's list names the column with this heading.
inline bool is_among(const Names& names, const std::string& heading) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return tables::names_column(heading, name); });
}

}  // namespace trainyard::rows
