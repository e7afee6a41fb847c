// What a shared object offers, read without loading it.
#pragma once

#include <string>
#include <vector>

#include "system/files.hpp"

namespace trainyard::host {

struct PluginFile {
  struct Export {
    std::string kind;
    std::string component;
    std::string symbol;
  };

  fs::path path;
  std::string name;
  std::vector<Export> exports;
  /// Why it must not be loaded; empty if it may be.
  std::string refusal;
};

PluginFile inspect_plugin(const fs::path& path);

}  // namespace trainyard::host
