// The subcommands that no run needs.
#pragma once

#include "cli/commands.hpp"

namespace trainyard::cli {

int sweep(const Arguments& arguments);
int schema(const Arguments& arguments);
int init(const Arguments& arguments);
/// `init TASK DATA`.
int init_task(const Arguments& arguments);
int new_plugin(const Arguments& arguments);
int test_plugin(const Arguments& arguments);

/// A path within share/trainyard.
fs::path shipped(const std::string& path);
/// Throws UsageError if there is something at this path.
void need_absent(const fs::path& path);

}  // namespace trainyard::cli
