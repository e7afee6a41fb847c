// ${here}, ${env.NAME} and ${any.dotted.key}.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "config/faults.hpp"

namespace trainyard::host {

class Interpolator {
 public:
  /// Asked for keys that the document lacks: defaults and facts. None means "not known yet".
  using Fallback = std::function<std::optional<Value>(const Names& path, const Value& place)>;

  Interpolator(const Value& document, Fallback fallback, Faults& faults)
      : document_(document), fallback_(std::move(fallback)), faults_(faults) {}

  /// What cannot be expanded becomes none, and keeps its text as its origin's `saved`.
  Value expand(const Value& value);

  /// The environment variables that were read.
  const std::map<std::string, std::string>& environment() const { return environment_; }

 private:
  Value expand_text(const Value& text);
  Value look_up(const std::string& reference, const Value& place);
  Value look_up_environment(const std::string& reference, const Value& place);
  Value look_up_key(const std::string& reference, const Value& place);

  const Value& document_;
  Fallback fallback_;
  Faults& faults_;
  std::map<std::string, Value> known_;
  std::map<std::string, std::string> environment_;
  Names open_;
  std::size_t bytes_ = 0;
};

/// How a pipeline spells this text, so that no ${ in it is taken for a reference.
std::string without_references(std::string text);

}  // namespace trainyard::host
