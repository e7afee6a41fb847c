// The object stores of this process. Each is created when an address first needs it, from the
// pipeline's [store.NAME] or else with its defaults.
#pragma once

#include "config/faults.hpp"
#include "trainyard/spec.hpp"
#include "trainyard/store.hpp"

namespace trainyard::host {

struct StoreKeys {
  double cache_gb = 20;
  double patience = 600;
  static void describe(Spec<StoreKeys>& spec);
};

/// Makes `store_of` work. These stages take the place of earlier ones of the same component.
void set_up_stores(const Value::Table& stages = {}, const std::vector<fs::path>& plugin_paths = {});

/// Whether this is an address that some store serves.
bool is_stored(const std::string& path);
/// With retries, but without the cache of `store_of`, for files that change. Any thread.
const Store& direct_store(const std::string& address);
/// A copy of a stored file or folder, for a reader that needs one on this machine. It lasts as long
/// as the process.
fs::path local_copy(const std::string& address);

}  // namespace trainyard::host
