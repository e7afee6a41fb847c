#include "config/reader.hpp"

// Under NDEBUG, toml++ lets the optimiser assume things that malformed files make untrue.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>
#pragma pop_macro("NDEBUG")

#include <algorithm>
#include <sstream>

#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {
namespace {

constexpr std::size_t kMaxFileBytes = 4 << 20;
constexpr int kMaxDepth = 64;

Origin moved_to(Origin origin, const toml::source_region& region, bool follow) {
  if (follow) {
    origin.line = static_cast<int>(region.begin.line);
    origin.column = static_cast<int>(region.begin.column);
  }
  return origin;
}

// A table's entry is placed at its key, and entries keep the file's order.
Value convert(const toml::node& node, const Origin& origin, bool follow, int depth = 0) {
  if (depth > kMaxDepth) throw Error("tables and lists are nested deeper than ", kMaxDepth);
  Value value;
  if (const toml::table* table = node.as_table()) {
    Value::Table entries;
    for (const auto& [key, item] : *table) {
      entries.emplace_back(
          key.str(), convert(item, moved_to(origin, key.source(), follow), follow, depth + 1));
    }
    std::ranges::stable_sort(entries, {}, [](const auto& entry) {
      return std::pair(entry.second.origin()->line, entry.second.origin()->column);
    });
    value = Value::table(std::move(entries));
  } else if (const toml::array* array = node.as_array()) {
    value = Value::list();
    for (const toml::node& item : *array) {
      value.edit_items().push_back(
          convert(item, moved_to(origin, item.source(), follow), follow, depth + 1));
    }
  } else if (node.is_boolean()) {
    value = node.as_boolean()->get();
  } else if (node.is_integer()) {
    value = node.as_integer()->get();
  } else if (node.is_floating_point()) {
    value = node.as_floating_point()->get();
  } else if (node.is_string()) {
    value = node.as_string()->get();
  } else {  // A date or a time.
    std::ostringstream text;
    node.visit([&](const auto& leaf) { text << leaf; });
    value = text.str();
  }
  return with_origin(std::move(value), origin);
}

std::string syntax_remedy(const std::string& description) {
  const auto mentions = [&](const char* word) {
    return description.find(word) != std::string::npos;
  };

  if (mentions("escape sequence")) return "write a backslash as \\\\, or use 'single quotes'";
  if (mentions("redefine")) return "a file may set a key once; override it from another file";
  return "this is not TOML: text needs straight \"quotes\", and numbers a decimal point";
}

}  // namespace

Value parse_toml(Origin::Source given, Faults& faults) {
  const auto source = std::make_shared<Origin::Source>(std::move(given));
  try {
    return convert(toml::parse(source->text), Origin{source}, true);
  } catch (const toml::parse_error& error) {
    const std::string description(error.description());
    faults.add(with_origin({}, moved_to(Origin{source}, error.source(), true)), "", description,
               syntax_remedy(description));
  }
  return {};
}

Value read_toml(const fs::path& file, const Value& named_by, Faults& faults) {
  try {
    return parse_toml({shown(file.lexically_normal()), read_text(shown(file), kMaxFileBytes),
                       fs::weakly_canonical(fs::absolute(file).parent_path())},
                      faults);
  } catch (const Error& error) {
    faults.add(named_by, "", error.what());
  }
  return {};
}

Value guess_value(const std::string& text, const Origin& origin) {
  Value value = with_origin(text, origin);
  // A comment or a second line would be dropped without a word.
  const bool is_structured = text.find_first_of("[{\"'") == 0;
  if (!is_structured && text.find_first_of("#\n") != std::string::npos) return value;
  try {
    const toml::table parsed = toml::parse("value = " + text);
    if (parsed.size() != 1) return value;
    if (is_structured || parsed["value"].is_number() || parsed["value"].is_boolean()) {
      value = convert(*parsed.get("value"), origin, false);
    }
  } catch (const toml::parse_error&) {
    return value;
  }
  if (value.is_text()) return value;
  Origin typed = origin;
  typed.typed = text;
  return with_origin(std::move(value), typed);
}

Names split_key(const std::string& key) {
  Names parts(1);
  bool in_quotes = false;
  for (const char c : key) {
    if (c == '"') {
      in_quotes = !in_quotes;
    } else if (c == '.' && !in_quotes) {
      parts.emplace_back();
    } else if (c != ' ' || in_quotes) {
      parts.back() += c;
    }
  }
  const bool malformed =
      in_quotes || parts.size() > kMaxDepth || std::ranges::any_of(parts, &std::string::empty);
  return malformed ? Names() : parts;
}

Names names_in(const Value& container) {
  Names names;
  if (container.is_table()) {
    for (const auto& entry : container.entries()) names.push_back(entry.first);
  } else if (container.is_list()) {
    for (const Value& item : container.items()) {
      const Value& name = item.is_text() ? item : item[item["name"].is_text() ? "name" : "use"];
      names.push_back(name.is_text() ? name.as_text() : std::to_string(names.size()));
    }
  }
  return names;
}

std::optional<std::size_t> find_element(const Value& list, const std::string& name) {
  const Names names = names_in(list);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name || std::to_string(i) == name) return i;
  }
  return std::nullopt;
}

const Value* find_child(const Value& container, const std::string& name) {
  if (!container.is_list()) return container.find(name);
  const auto index = find_element(container, name);
  return index ? &container.items()[*index] : nullptr;
}

}  // namespace trainyard::host
