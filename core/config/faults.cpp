#include "config/faults.hpp"

#include <algorithm>
#include <sstream>

namespace trainyard::host {
namespace {

std::string line_of(const std::string& text, int number) {
  std::istringstream lines(text);
  std::string line;
  while (number-- > 0 && std::getline(lines, line)) {
  }
  std::erase(line, '\r');
  std::ranges::replace(line, '\t', ' ');
  return line.substr(0, 400);
}

}  // namespace

Origin origin_of(const Value& value) { return value.origin() ? *value.origin() : Origin(); }

Value with_origin(Value value, Origin origin) {
  value.set_origin(std::make_shared<const Origin>(std::move(origin)));
  return value;
}

Value placed_at(Value value, const Value& place) {
  Origin origin = origin_of(value);
  const Origin other = origin_of(place);
  origin.source = other.source;
  origin.line = other.line;
  origin.column = other.column;
  return with_origin(std::move(value), std::move(origin));
}

void Faults::add(const Value& at, const std::string& key, const std::string& message,
                 const std::string& remedy) {
  const Origin origin = origin_of(at);
  Fault fault{origin.source ? origin.source->name : "", origin.line, ""};
  const std::string what = key.empty() ? message : key + ": " + message;
  if (origin.source && origin.line > 0) {
    fault.text =
        fmt::format("{}:{}:{}: {}\n{:>5} | {}\n      | {:>{}} {}", fault.file, origin.line,
                    origin.column, what, origin.line, line_of(origin.source->text, origin.line),
                    "^", std::min(origin.column, 400), remedy);
    if (remedy.empty()) fault.text.pop_back();
  } else {
    fault.text = (origin.source ? fault.file + ": " : "") + what;
    if (!remedy.empty()) fault.text += "\n      | " + remedy;
  }
  ++added_;
  if (std::ranges::find(faults_, fault) == faults_.end()) faults_.push_back(std::move(fault));
}

void Faults::raise() const {
  if (faults_.empty()) return;
  std::vector<Fault> sorted = faults_;
  std::ranges::stable_sort(sorted, {}, [](const Fault& f) { return std::tie(f.file, f.line); });
  Names texts;
  for (const Fault& fault : sorted) texts.push_back(fault.text);
  if (texts.size() > 1) texts.push_back(fmt::format("{} faults", texts.size()));
  throw UsageError(join(texts, "\n"));
}

void raise_fault(const Value& at, const std::string& key, const std::string& message,
                 const std::string& remedy) {
  Faults faults;
  faults.add(at, key, message, remedy);
  faults.raise();
  std::abort();
}

}  // namespace trainyard::host
