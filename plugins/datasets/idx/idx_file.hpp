#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>

namespace trainyard::idx {

/// The array in an IDX file, plain or gzip, whatever its name. Every error names the file.
at::Tensor read_file(const std::filesystem::path& path);

}  // namespace trainyard::idx
