#include "config/gaps.hpp"

#include <algorithm>

namespace trainyard::host {

bool has_gaps(const Value& value) {
  if (value.is_list()) return std::ranges::any_of(value.items(), has_gaps);
  if (!value.is_table()) return value.is_none();
  return std::ranges::any_of(value.entries(), has_gaps, &Value::Table::value_type::second);
}

Value without_gaps(Value value) {
  if (value.is_list()) {
    std::erase_if(value.edit_items(), [](const Value& item) { return item.is_none(); });
    for (Value& item : value.edit_items()) item = without_gaps(std::move(item));
  } else if (value.is_table()) {
    std::erase_if(value.edit_entries(), [](const auto& entry) { return entry.second.is_none(); });
    for (auto& entry : value.edit_entries()) entry.second = without_gaps(std::move(entry.second));
  }
  return value;
}

}  // namespace trainyard::host
