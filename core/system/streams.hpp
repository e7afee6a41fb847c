// Keeps the standard streams from stalling or ending the program.
#pragma once

namespace trainyard::host {

/// Opens /dev/null in place of each standard stream that is closed, so that no file takes its
/// place.
void fill_missing_streams();

/// From here on a write to stderr never waits and never fails, in this process and in those that it
/// starts, whatever library makes it. A terminal still looks like one. See relay/relay.cpp.
void relay_stderr();
/// Waits until all that was written to stderr has arrived, but at most a second. A signal handler
/// may call it.
void flush_stderr();

}  // namespace trainyard::host
