#include "registry/inputs.hpp"

#include "trainyard/digest.hpp"
#include "trainyard/store.hpp"

namespace trainyard::host {
namespace {

std::string input_key(const std::string& stage, const std::string& name) {
  return stage + ": " + name;
}

void find_paths(const Value& value, Names& paths) {
  if (value.find("use") != nullptr) return;  // A stage of its own.
  if (value.is_text() && (origin_of(value).is_path || origin_of(value).is_address))
    paths.push_back(value.as_text());
  if (value.is_list()) {
    for (const Value& item : value.items()) find_paths(item, paths);
  } else if (value.is_table()) {
    for (const auto& entry : value.entries()) find_paths(entry.second, paths);
  }
}

std::string paths_text(const Value& value) {
  Names paths;
  find_paths(value, paths);
  for (std::string& path : paths) path = shown(path);
  return some_of(paths, 3);
}

}  // namespace

std::string stage_of_input(const std::string& key) { return key.substr(0, key.find(": ")); }

void TrackedInputs::add(const std::string& stage, Input input) {
  std::string key = input_key(stage, input.name);
  while (all.contains(key)) key += "+";  // Two inner stages may have one name.
  all[key] = {input.is_code ? Role::code : Role::data, std::move(input.fingerprint),
              std::move(input.remembered)};
}

void TrackedInputs::add(const std::string& stage, const std::string& name, Role role,
                        std::string about, std::function<std::string()> fingerprint) {
  all.try_emplace(
      input_key(stage, name),
      TrackedInput{.role = role,
                   .work_out = [get = std::move(fingerprint)] { return Fingerprint{get()}; },
                   .about = std::move(about)});
}

std::map<std::string, Names> TrackedInputs::files_in(const Value& options, const Value& table,
                                                     bool in_stores_too) {
  std::map<std::string, Names> files;
  for (const auto& [name, option] : options.entries()) {
    if (option["incidental"] == true) continue;
    find_paths(table[name], files[name]);
    std::erase_if(files[name], [&](const std::string& path) {
      return (is_remote(path) && !in_stores_too) || !is_file(path);
    });
  }
  return files;
}

void TrackedInputs::add_files(const std::string& stage, Role role, const Value& table,
                              const std::map<std::string, Names>& files) {
  for (const auto& [name, paths] : files) {
    if (const auto own = all.find(input_key(stage, name)); own != all.end()) {
      own->second.about = paths_text(table[name]);
    } else if (!paths.empty()) {
      add(stage, name, role, paths_text(table[name]), [paths] {
        Digest digest;
        for (const std::string& path : paths) digest.add(file_fingerprint(path));
        return digest.hex();
      });
    }
  }
}

}  // namespace trainyard::host
