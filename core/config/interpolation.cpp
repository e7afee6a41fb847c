#include "config/interpolation.hpp"

#include <algorithm>

#include "config/reader.hpp"

namespace trainyard::host {
namespace {

constexpr std::size_t kMaxChain = 64;
constexpr std::size_t kMaxBytes = 16 << 20;

std::size_t weight(const Value& value) {
  std::size_t bytes = 64 + (value.is_text() ? value.as_text().size() : 0);
  if (value.is_list()) {
    for (const Value& item : value.items()) bytes += weight(item);
  } else if (value.is_table()) {
    for (const auto& [key, item] : value.entries()) bytes += key.size() + weight(item);
  }
  return bytes;
}

// A string under construction, in the three spellings that Origin describes.
struct Spellings {
  std::string expanded;
  std::string portable;
  std::string saved;

  void add(const std::string& text, const std::string& as_portable, const std::string& as_saved) {
    expanded += text;
    portable += as_portable.empty() ? text : as_portable;
    saved += as_saved.empty() ? text : as_saved;
  }
};

}  // namespace

std::string without_references(std::string text) {
  for (std::size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at + 3))
    text.insert(at, "$");
  return text;
}

Value Interpolator::expand(const Value& value) {
  if (value.is_text()) return expand_text(value);
  Value result = value;
  if (value.is_list()) {
    for (Value& item : result.edit_items()) item = expand(item);
  } else if (value.is_table()) {
    // What is switched off may refer to things that are not there.
    if (const Value enabled = expand(value["enabled"]); enabled == false) {
      result.set("enabled", enabled);
      return result;
    }
    for (auto& entry : result.edit_entries()) entry.second = expand(entry.second);
  }
  return result;
}

Value Interpolator::expand_text(const Value& text) {
  const std::string& source = text.as_text();
  if (source.find("${") == std::string::npos) return text;
  Origin origin = origin_of(text);
  origin.saved = origin.portable = source;
  const Value gap = with_origin({}, origin);

  Spellings out;
  bool whole = true;
  for (std::size_t at = 0; at < source.size();) {
    if (source.compare(at, 3, "$${") == 0) {
      out.add("${", "$${", "$${");
      at += 3;
    } else if (source.compare(at, 2, "${") == 0) {
      const std::size_t end = source.find('}', at);
      if (end == std::string::npos) {
        faults_.add(text, "", "${ is never closed in " + text.str(), "write $${ for a literal ${");
        return gap;
      }
      const Value found = look_up(source.substr(at + 2, end - at - 2), text);
      if (at == 0 && end + 1 == source.size())
        return found.is_none() ? gap : placed_at(found, text);
      if (found.is_list() || found.is_table()) {
        faults_.add(text, "", source.substr(at, end + 1 - at) + " is a list or table, inside text",
                    "let it stand alone in its string");
        return gap;
      }
      const Origin from = origin_of(found);
      const std::string plain = from.typed.empty() ? found.str() : from.typed;
      out.add(found.is_text() ? found.as_text() : plain, from.portable, from.saved);
      whole &= !found.is_none();
      at = end + 1;
    } else {
      out.add(source.substr(at++, 1), "", "");
    }
  }
  if (!whole) return gap;
  origin.portable = out.portable == out.expanded ? "" : out.portable;
  origin.saved = out.saved == out.expanded ? "" : out.saved;
  return with_origin(out.expanded, origin);
}

Value Interpolator::look_up(const std::string& reference, const Value& place) {
  Value found;
  if (reference == "here") {
    Origin origin = origin_of(place);
    origin.portable = "${here}";
    found =
        with_origin((origin.source ? origin.source->folder : fs::current_path()).string(), origin);
  } else if (reference.starts_with("env.")) {
    found = look_up_environment(reference, place);
  } else if (const auto known = known_.find(reference); known != known_.end()) {
    found = known->second;
  } else if (const auto first = std::ranges::find(open_, reference); first != open_.end()) {
    faults_.add(
        place, "",
        fmt::format("a ${{}} loop: {} -> {}", join({first, open_.end()}, " -> "), reference),
        "give one of these a value");
  } else if (open_.size() == kMaxChain) {
    raise_fault(place, "", fmt::format("more than {} references lead to one another", kMaxChain));
  } else {
    open_.push_back(reference);
    found = look_up_key(reference, place);
    open_.pop_back();
    known_[reference] = found;
  }
  bytes_ += weight(found);
  if (bytes_ > kMaxBytes) {
    faults_.add(place, "", fmt::format("${{}} expands to more than {} bytes", kMaxBytes));
    faults_.raise();
  }
  return found;
}

Value Interpolator::look_up_environment(const std::string& reference, const Value& place) {
  const std::size_t separator = reference.find(":-");
  const std::string name = reference.substr(0, separator).substr(4);
  const char* given = std::getenv(name.c_str());
  std::string text = given != nullptr ? given : "";
  if (text.empty() && separator != std::string::npos) {
    text = reference.substr(separator + 2);
  } else if (given == nullptr) {
    faults_.add(place, "", fmt::format("the environment variable {} is not set", name),
                fmt::format("export it, or give a default: ${{env.{}:-VALUE}}", name));
    return {};
  }
  environment_[name] = text;
  const Value value = guess_value(text, origin_of(place));
  Origin origin = origin_of(value);
  origin.portable = origin.saved = "${" + reference + "}";
  return with_origin(value, origin);
}

Value Interpolator::look_up_key(const std::string& reference, const Value& place) {
  const Names path = split_key(reference);
  if (path.empty() || reference.find('$') != std::string::npos) {
    faults_.add(place, "", fmt::format("'{}' is not a dotted key", reference),
                "write ${a.b}; references do not nest");
    return {};
  }
  const Value* at = &document_;
  Value expanded;  // Once a reference is met on the way, `at` points into this.
  bool is_expanded = false;
  for (const std::string& part : path) {
    if (at->is_text() && !is_expanded) {
      expanded = expand(*at);
      at = &expanded;
      is_expanded = true;
    }
    if (at->is_none()) return {};
    const Value* child = find_child(*at, part);
    if (child == nullptr) {
      if (std::optional<Value> other = fallback_(path, place)) return *other;
      const std::string remedy = suggest(part, names_in(*at));
      faults_.add(place, "",
                  fmt::format("${{{}}} refers to nothing: there is no '{}'", reference, part),
                  remedy.empty() ? "set " + reference : remedy);
      return {};
    }
    at = child;
  }
  return is_expanded ? *at : expand(*at);
}

}  // namespace trainyard::host
