// What a folder or a pattern in a store stands for.
#pragma once

#include "file_lists.hpp"

namespace trainyard {

/// The files that match a pattern with *, ?, [...] and {A,B}.
std::set<std::filesystem::path> stored_matches(const std::string& pattern);

/// "train", "val", "test" or "", by the words in a path below a dataset's folder.
std::string split_in(const std::filesystem::path& file, const std::filesystem::path& folder);
/// A dataset on the hub holds all of its splits. This leaves the one that the stage is named for.
void keep_own_split(std::set<std::filesystem::path>& files, const std::filesystem::path& folder,
                    const char* option, const Context& context);

}  // namespace trainyard
