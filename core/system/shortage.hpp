// Tells faults of the machine from faults of a sample. It goes by the message as well as the type,
// since libraries, plugins and Python all wrap an error in one of their own.
#pragma once

#include <exception>
#include <string>

namespace trainyard::host {

/// If so, no sample is to blame.
bool is_machine_fault(const std::exception& error);
/// The message, with a line that says what ran out and what to do, if something did.
std::string with_shortage(std::string message);

}  // namespace trainyard::host
