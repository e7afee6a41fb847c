// Reading files as people save them, and keeping what is slow to work out from them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "trainyard/abi.hpp"

namespace trainyard {

/// A whole file. Throws Error, naming it, if it cannot be read or has more than `limit` bytes.
TRAINYARD_API std::string read_bytes(const std::filesystem::path& path, std::size_t limit);

/// The same as UTF-8 without a byte-order mark. The file is UTF-8, UTF-16 with such a mark, or in
/// `encoding`, a name that iconv knows. An error gives the line of the first invalid byte.
TRAINYARD_API std::string read_text(const std::filesystem::path& path, std::size_t limit,
                                    const std::string& encoding = "UTF-8");

/// An entry of the user's cache: $TRAINYARD_CACHE, or trainyard/ in $XDG_CACHE_HOME or ~/.cache.
/// Nothing if it is absent or damaged. `key` is any text, and should hold a format version.
TRAINYARD_API std::optional<std::string> read_cached(std::string_view key);
/// Replaces the entry atomically. False if the cache cannot be written.
TRAINYARD_API bool write_cached(std::string_view key, std::string_view contents);

}  // namespace trainyard
