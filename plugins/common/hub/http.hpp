#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace trainyard::hub {

struct Request {
  std::string url;
  /// Sent to the first host only, not to one that it redirects to.
  std::string token;
  long stall_seconds = 10;
  std::int64_t first_byte = 0;
  /// Gets the status and each piece of a successful body. Without it, only headers are asked for.
  std::function<void(long, std::string_view)> receive;
  /// The byte after the last one, or 0 for all.
  std::int64_t end_byte = 0;
};

struct Response {
  long status = 0;
  /// By lower-case name. The hub's own, x-..., are kept across redirects.
  std::map<std::string, std::string> headers;
  /// Why the exchange broke off, if it did.
  std::string failure;
};

/// Passes on what `receive` throws.
Response send(const Request& request);

/// For a URL's path; slashes stay if `keep_slashes`.
std::string escaped(const std::string& text, bool keep_slashes);

}  // namespace trainyard::hub
