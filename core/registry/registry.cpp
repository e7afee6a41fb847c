#include "registry/registry.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "system/crash.hpp"
#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {

fs::path executable_path() { return fs::read_symlink("/proc/self/exe"); }

namespace {

bool is_bundled_file(const fs::path& file) {
  return file.parent_path() == installation_path() / "lib/trainyard/plugins";
}

}  // namespace

bool Component::is_bundled() const { return is_bundled_file(file); }

Value Component::schema_for(const Value& options) const {
  if (schema["portsFromOptions"] != true) return schema;
  Value ports;
  try {
    ports = entry->ports_for(options);
  } catch (const std::exception&) {
    return schema;  // The options have faults, which the checker reports.
  }
  Value result = schema;
  for (const auto& [any, list] : {std::pair("anyInput", "inputs"), {"anyOutput", "outputs"}}) {
    result.set(any, ports[any] == true);
    result.set(list, ports[list]);
  }
  Value promised = schema["promises"];
  for (const auto& [promise, made] : ports["promises"].entries()) promised.set(promise, made);
  result.set("promises", promised);
  return result;
}

Registry::Registry(const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) {
    const std::size_t before = files_.size();
    add(path);
    if (files_.size() == before && fs::is_directory(path)) barren_.push_back(shown(path));
  }
  const char* variable = std::getenv("TRAINYARD_PLUGIN_PATH");
  std::istringstream list(variable != nullptr ? variable : "");
  for (std::string path; std::getline(list, path, ':');) {
    if (!path.empty()) add(absolute_path(path));
  }
  add(installation_path() / "bin");
  add(installation_path() / "lib/trainyard/plugins");
  families_.search(installation_path() / "share/trainyard");
}

void Registry::add(const fs::path& path) {
  families_.search(path);
  std::error_code ignored;
  std::set<fs::path> candidates;
  if (fs::is_regular_file(path, ignored)) candidates.insert(path);
  for (const auto& entry : fs::directory_iterator(path, ignored)) {
    if (entry.path().extension() == ".so" && entry.is_regular_file(ignored))
      candidates.insert(entry);
  }
  for (const fs::path& candidate : candidates) {
    const bool hidden = std::ranges::any_of(files_, [&](const PluginFile& file) {
      return file.path == candidate || (file.name == candidate.stem() && file.refusal.empty());
    });
    if (hidden) continue;
    PluginFile file = inspect_plugin(candidate);
    if (!file.exports.empty() || !file.refusal.empty()) files_.push_back(std::move(file));
  }
}

Names Registry::offered(Kind kind) const {
  std::multimap<std::string, std::string> plugins;
  for (const PluginFile& file : files_) {
    for (const auto& item : file.exports) {
      if (file.refusal.empty() && item.kind == kind_name(kind))
        plugins.emplace(item.component, file.name);
    }
  }
  Names names;
  for (const auto& [name, plugin] : plugins) {
    names.push_back(plugins.count(name) > 1 ? fmt::format("{}:{}", plugin, name) : name);
  }
  return names;
}

const Component& Registry::load(Kind kind, const PluginFile& file, const PluginFile::Export& item) {
  const std::string identity = item.symbol + " " + file.path.string();
  if (const auto known = loaded_.find(identity); known != loaded_.end()) return known->second;
  const std::string culprit = "the plugin " + shown(file.path) + ", as it was being loaded";
  const Blame blame(culprit);
  // Never closed: unloading code that touched LibTorch can crash at exit.
  void* library = dlopen(file.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, item.symbol.c_str()) : nullptr;
  if (symbol == nullptr) throw Error(dlerror());
  const Entry* entry = *static_cast<const Entry**>(symbol);
  Component component{kind, item.component, file.name, file.path, entry, entry->describe()};
  return loaded_.emplace(identity, std::move(component)).first->second;
}

std::string Registry::remedy_for_unknown(Kind kind, const std::string& use) const {
  Names remedies{suggest(use, offered(kind))};
  for (const PluginFile& file : files_) {
    for (const auto& item : file.exports) {
      if (item.component == use) remedies.push_back(fmt::format("'{}' is a {}", use, item.kind));
    }
    if (file.exports.empty()) {
      remedies.push_back(fmt::format("{} was passed over: {}", shown(file.path), file.refusal));
    }
  }
  for (const std::string& folder : barren_)
    remedies.push_back(folder + " holds no plugin, and its subfolders are not searched");
  if (!remedies.front().starts_with("did"))
    remedies.emplace_back("or add its plugin to plugins.paths");
  if (fs::exists(installation_path() / ".partial"))
    remedies.emplace_back("not every plugin is built yet, so try ./x build");
  std::erase(remedies, "");
  return join(remedies, "; ");
}

const Component* Registry::find(Kind kind, const Value& use, const std::string& key,
                                Faults& faults) {
  const std::string& text = use.as_text();
  std::vector<std::pair<const PluginFile*, const PluginFile::Export*>> matches;
  const PluginFile* refused = nullptr;
  Names spellings;
  for (const PluginFile& file : files_) {
    for (const auto& item : file.exports) {
      const std::string qualified = file.name + ":" + item.component;
      if (item.kind != kind_name(kind) || (text != item.component && text != qualified)) continue;
      if (!file.refusal.empty()) {
        refused = &file;
        continue;
      }
      matches.emplace_back(&file, &item);
      spellings.push_back("\"" + qualified + "\"");
    }
  }
  // A new release may bring a name that a user's plugin already has, and must not displace it.
  const auto is_bundled = [](const auto& match) { return is_bundled_file(match.first->path); };
  if (matches.size() == 2 && std::erase_if(matches, is_bundled) == 1 &&
      !loaded_.contains(matches[0].second->symbol + " " + matches[0].first->path.string())) {
    inform(fmt::format("the {} '{}' is taken from {}; for the bundled one, write use = {}",
                       kind_name(kind), text, shown(matches[0].first->path), spellings.back()));
  }
  if (matches.size() > 1) {
    faults.add(use, key, fmt::format("several plugins offer the {} '{}'", kind_name(kind), text),
               "write use = " + join(spellings, " or "));
  } else if (matches.size() == 1) {
    const auto [file, item] = matches.front();
    try {
      if (refused != nullptr && !loaded_.contains(item->symbol + " " + file->path.string())) {
        warn(fmt::format("{} is passed over: {}", shown(refused->path), refused->refusal));
      }
      return &load(kind, *file, *item);
    } catch (const std::exception& error) {
      faults.add(use, key, fmt::format("cannot load {}: {}", shown(file->path), message_of(error)));
    }
  } else if (refused != nullptr) {
    faults.add(use, key, fmt::format("{} is refused: {}", shown(refused->path), refused->refusal),
               "rebuild it against this host's SDK");
  } else {
    missing_.insert(fmt::format("{} {}", kind_name(kind), text.substr(text.find(':') + 1)));
    faults.add(use, key, fmt::format("unknown {} '{}'", kind_name(kind), text),
               remedy_for_unknown(kind, text));
  }
  return nullptr;
}

const Component& Registry::get(Kind kind, const Value& use, const std::string& key) {
  Faults faults;
  const Component* component = find(kind, use, key, faults);
  faults.raise();
  return *component;
}

}  // namespace trainyard::host
