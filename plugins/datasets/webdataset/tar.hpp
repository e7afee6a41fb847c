#pragma once

#include "../../common/shards/shards.hpp"

namespace trainyard::webdataset {

/// Where a member's key ends: at the first dot after its last slash. npos if it has none.
std::size_t key_length(std::string_view member);

/// Groups neighbouring members that have one key, as the webdataset package does.
shards::Samples scan_tar(const InputFile& file);

}  // namespace trainyard::webdataset
