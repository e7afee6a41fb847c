#include "registry/families.hpp"

#include <set>

#include "config/document.hpp"

namespace trainyard::host {

const Value& FamilyFiles::descriptions() {
  if (!descriptions_.is_none()) return descriptions_;
  Value all = Value::table();
  Faults faults;
  for (const fs::path& folder : folders_) {
    std::error_code absent;
    for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder, absent), {})) {
      const std::string name = file.stem();
      if (file.extension() != ".toml" || name.starts_with('.') || all.find(name) != nullptr)
        continue;
      all.set(name, read_document({{file}}, {}, faults)).set("file", shown(file));
    }
  }
  faults.raise();
  return descriptions_ = std::move(all);
}

}  // namespace trainyard::host
