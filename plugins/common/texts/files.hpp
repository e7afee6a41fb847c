// Files of text that may be compressed, and their lines.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace trainyard::texts {

constexpr std::size_t kMaxBytes = 0xffffffff;  // simdjson's own limit.

/// A file's bytes, or what they unpack to if they are gzip or zstd.
std::string read_unpacked(const std::filesystem::path& path);
/// The same as UTF-8, as `read_text` gives it.
std::string read_unpacked_text(const std::filesystem::path& path);

/// Turns every line end into \n.
void unify_line_ends(std::string& text);
/// Calls `visit(line, its number)` for each line that is not blank, trimmed.
void for_each_line(std::string_view text,
                   const std::function<void(std::string_view, std::int64_t)>& visit);

/// Without spaces, no-break spaces, line ends and byte-order marks at its ends.
std::string_view trimmed(std::string_view text);
/// With its ASCII letters in lower case.
std::string lowered(std::string_view text);

}  // namespace trainyard::texts
