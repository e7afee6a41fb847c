// A date is three parts, of which the month may be a name, and then perhaps a time and a zone.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "../texts/files.hpp"
#include "spellings.hpp"

namespace trainyard::tables {
namespace {

using Words = std::initializer_list<std::string_view>;

struct Part {
  int value = 0;
  int digits = 0;  // A month's name has none.
};

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  bool is_done() const { return rest_.empty(); }
  char peek() const { return rest_.empty() ? '\0' : rest_[0]; }
  bool take(Words starts) {
    const auto* found =
        std::ranges::find_if(starts, [&](auto start) { return rest_.starts_with(start); });
    if (found != starts.end()) rest_.remove_prefix(found->size());
    return found != starts.end();
  }
  void skip(std::string_view any) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(any)));
  }

  Part number(int most_digits) {
    Part part;
    for (; part.digits < most_digits && peek() >= '0' && peek() <= '9'; rest_.remove_prefix(1))
      part = {part.value * 10 + peek() - '0', part.digits + 1};
    return part;
  }

  // The position, from 1, of the name that its next word is short for; or else 0.
  int name(Words names) {
    if (peek() < 'a') return 0;
    const std::string_view word =
        rest_.substr(0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
    const auto* found =
        std::ranges::find_if(names, [&](auto name) { return name.starts_with(word); });
    if (word.size() < 3 || found == names.end()) return 0;
    rest_.remove_prefix(word.size());
    return static_cast<int>(found - names.begin()) + 1;
  }

  std::optional<Part> part() {
    if (const int month = name({"january", "february", "march", "april", "may", "june", "july",
                                "august", "september", "october", "november", "december"}))
      return Part{month, 0};
    const Part digits = number(4);
    take({"st", "nd", "rd", "th"});
    return digits.digits > 0 ? std::optional(digits) : std::nullopt;
  }

 private:
  std::string_view rest_;
};

std::optional<double> read_day(Reader& reader, bool day_first) {
  reader.name({"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});
  std::array<Part, 3> parts;
  std::string marks;
  for (Part& part : parts) {
    if (&part != parts.data()) marks += reader.peek();
    reader.skip(marks.empty() ? ", " : "-/., ");
    const std::optional<Part> next = reader.part();
    if (!next) return std::nullopt;
    part = *next;
  }
  const bool has_name = parts[0].digits == 0 || parts[1].digits == 0;
  if (!has_name && (marks[0] != marks[1] || marks.find_first_not_of("-/.") == 0))
    return std::nullopt;
  auto [day, month, year] = parts;
  if (parts[0].digits == 4) {
    std::swap(day, year);
  } else if (has_name ? parts[0].digits == 0 : !day_first && marks[0] != '.') {
    std::swap(day, month);  // With points, the day comes first everywhere.
  }
  if ((year.digits != 2 && year.digits != 4) || day.digits < 1 || day.digits > 2 ||
      month.digits > 2)
    return std::nullopt;
  if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;  // As POSIX has it.
  const auto date = std::chrono::year(year.value) / month.value / day.value;
  if (!date.ok()) return std::nullopt;
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
}

// In seconds.
std::optional<double> read_time(Reader& reader) {
  const Part hour = reader.number(2);
  if (hour.digits == 0 || hour.value > 24 || !reader.take({":"})) return std::nullopt;
  const int minute = reader.number(2).value;
  double seconds = reader.take({":"}) ? reader.number(2).value : 0;
  if (minute > 59 || seconds > 60) return std::nullopt;
  if (reader.take({".", ","})) {
    const Part fraction = reader.number(9);
    seconds += fraction.value / std::pow(10.0, fraction.digits);
  }
  reader.skip(" ");
  const int hours = reader.take({"am"})   ? hour.value % 12
                    : reader.take({"pm"}) ? hour.value % 12 + 12
                                          : hour.value;
  seconds += 3600 * hours + 60 * minute;
  reader.skip(" ");
  reader.take({"z", "utc", "gmt"});
  if (const int sign = reader.take({"+"}) ? 1 : reader.take({"-"}) ? -1 : 0) {
    seconds -= sign * 3600 * reader.number(2).value;
    reader.take({":"});
    seconds -= sign * 60 * reader.number(2).value;
  }
  return seconds;
}

}  // namespace

std::optional<double> parse_date(std::string_view cell, bool day_first) {
  constexpr std::size_t kShortest = 6, kLongest = 60;
  if (cell.size() < kShortest || cell.size() > kLongest) return std::nullopt;
  const std::string lower = texts::lowered(cell);
  Reader reader(lower);
  const std::optional<double> day = read_day(reader, day_first);
  if (!day || reader.is_done()) return day;
  reader.skip("t, ");
  const std::optional<double> seconds = read_time(reader);
  return seconds && reader.is_done() ? std::optional(*day + *seconds / 86400) : std::nullopt;
}

}  // namespace trainyard::tables
