// The commands and their flags.
#pragma once

#include <variant>

#include "cli/commands.hpp"

namespace trainyard::cli {

using Command = int (*)(const Arguments&);

struct Call {
  Command command;
  Arguments arguments;
};

/// The command that was asked for, or else the exit status after showing help.
std::variant<Call, int> parse_command_line(int argc, char** argv);

}  // namespace trainyard::cli
