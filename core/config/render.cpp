#include "config/render.hpp"

#include <algorithm>

#include "config/gaps.hpp"
#include "config/reader.hpp"
#include "trainyard/digest.hpp"

namespace trainyard::host {
namespace {

// Replaces values by another of their spellings, and drops secrets that have none.
Value respelt(const Value& value, std::string (*spelling)(const Origin&)) {
  const Origin origin = origin_of(value);
  if (origin.is_secret && origin.saved.find("${env.") == std::string::npos) return {};
  if (const std::string text = spelling(origin); !text.empty()) return text;
  Value result = value;
  if (value.is_list()) {
    for (Value& item : result.edit_items()) item = respelt(item, spelling);
  } else if (value.is_table()) {
    for (auto& entry : result.edit_entries()) entry.second = respelt(entry.second, spelling);
  }
  return result;
}

// Drops incidental options, and sorts keys.
void reduce(Value& value) {
  if (value.is_list()) {
    for (Value& item : value.edit_items()) reduce(item);
  } else if (value.is_table()) {
    std::erase_if(value.edit_entries(),
                  [](const auto& entry) { return origin_of(entry.second).is_incidental; });
    std::ranges::sort(value.edit_entries(), {}, &Value::Table::value_type::first);
    for (auto& entry : value.edit_entries()) reduce(entry.second);
  }
}

std::string render_table(const std::string& title, const Value& table) {
  std::string text = "\n[" + title + "]\n";
  for (const auto& [key, value] : table.entries()) {
    std::string line = toml_key(key) + " = " + value.str();
    if (value.is_list() && line.size() > 100) {
      line = toml_key(key) + " = [\n";
      for (const Value& item : value.items()) line += "  " + item.str() + ",\n";
      line += "]";
    }
    text += line + "\n";
  }
  return text;
}

}  // namespace

Value storable(const Value& tree) {
  return without_gaps(respelt(tree, [](const Origin& origin) { return origin.saved; }));
}

Value comparable(const Value& tree) {
  return without_gaps(respelt(tree, [](const Origin& origin) {
    return origin.is_path || origin.is_secret ? origin.portable : std::string();
  }));
}

std::string render_toml(const Value& tree) {
  const Value stored = storable(tree);
  std::string text;
  for (const auto& [section, table] : stored.entries()) {
    const auto is_table = [](const auto& entry) { return entry.second.is_table(); };
    if (table.entries().empty() || !std::ranges::all_of(table.entries(), is_table)) {
      text += render_table(section, table);
      continue;
    }
    for (const auto& [name, stage] : table.entries()) {
      text += render_table(section + "." + toml_key(name), stage);
    }
  }
  return text.substr(1);
}

Value essential(Value tree) {
  reduce(tree);
  return without_gaps(respelt(tree, [](const Origin& origin) { return origin.portable; }));
}

std::string hash_of(const Value& identity) {
  return Digest().add(identity.str()).hex().substr(0, 8);
}

Value flattened(const Value& tree, const std::string& prefix) {
  Value flat = Value::table();
  for (const std::string& name : names_in(tree)) {
    const Value& item = *find_child(tree, name);
    const bool nests = item.is_table() || (item.is_list() && !item.items().empty() &&
                                           item.items().front().find("use") != nullptr);
    const Value inner =
        nests ? flattened(item, prefix + name + ".") : Value::table({{prefix + name, item}});
    std::ranges::copy(inner.entries(), std::back_inserter(flat.edit_entries()));
  }
  return flat;
}

std::string Difference::str() const {
  return fmt::format("{}: {} -> {}", join(path, "."), before.str(), after.str());
}

std::vector<Difference> differences(const Value& before, const Value& after, const Names& path) {
  if (before == after) return {};
  const bool same_shape = before.is_list() && after.is_list() && !before.items().empty() &&
                          before.items().front().is_table() && names_in(before) == names_in(after);
  if (!same_shape && (!before.is_table() || !after.is_table())) return {{path, before, after}};
  Names keys = names_in(before);
  for (const std::string& key : names_in(after)) {
    if (std::ranges::count(keys, key) == 0) keys.push_back(key);
  }
  std::vector<Difference> found;
  for (const std::string& key : keys) {
    Names inner = path;
    inner.push_back(key);
    const Value* old = find_child(before, key);
    const Value* now = find_child(after, key);
    std::ranges::move(
        differences(old != nullptr ? *old : Value(), now != nullptr ? *now : Value(), inner),
        std::back_inserter(found));
  }
  return found;
}

}  // namespace trainyard::host
