// A record's confusion matrix, for loggers.
#pragma once

#include <iomanip>
#include <trainyard/trainyard.hpp>

namespace trainyard {

inline bool is_matrix(const Value& entry) { return !entry["matrix"].items().empty(); }

/// As aligned lines, with the classes by number and their names at the ends of the rows.
inline std::string matrix_as_text(const Value& entry) {
  const Value::List& rows = entry["matrix"].items();
  const Value::List& labels = entry["labels"].items();
  std::size_t digits = std::to_string(rows.size()).size();
  for (const Value& row : rows) {
    for (const Value& count : row.items()) digits = std::max(digits, count.str().size());
  }
  const auto cell = std::setw(static_cast<int>(digits) + 2);
  std::ostringstream text;
  text << "predicted";
  for (std::size_t i = 0; i < rows.size(); ++i) text << cell << i;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    text << "\ntrue" << std::setw(5) << i;
    for (const Value& count : rows[i].items()) text << cell << count.str();
    if (i < labels.size() && labels[i] != std::to_string(i)) text << "  " << to_json(labels[i]);
  }
  return text.str();
}

}  // namespace trainyard
