// The ways in which people write one value. Each function takes a trimmed cell.
#pragma once

#include <optional>
#include <string>

namespace trainyard::tables {

/// With this decimal mark, and perhaps with marks between its thousands, a currency's sign, a
/// percent sign, or brackets for a negative number. Infinity is none.
std::optional<double> parse_number(std::string_view cell, char decimal);
/// A finite number as programs write it.
std::optional<double> parse_plain_number(std::string_view cell);
/// The fewest digits that give the number back.
std::string spelling_of(double number);

std::optional<bool> parse_boolean(std::string_view cell);

/// The days since 1970, with the time of day as their fraction. `day_first` says how 01/02/2024 is
/// read.
std::optional<double> parse_date(std::string_view cell, bool day_first);

/// Whether it stands for no value. Among words, "none" and "-" are values like any other.
bool spells_missing(std::string_view cell, bool among_words);

}  // namespace trainyard::tables
