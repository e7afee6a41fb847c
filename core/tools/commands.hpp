// The subcommands that no run needs.
#pragma once

#include "cli/commands.hpp"

namespace trainyard::cli {

int sweep(const Arguments& arguments);
int schema(const Arguments& arguments);
int init(const Arguments& arguments);
int new_plugin(const Arguments& arguments);
int test_plugin(const Arguments& arguments);

}  // namespace trainyard::cli
