// The host's lines on stderr, and the wording that they share.
#pragma once

#include <spdlog/fmt/fmt.h>

#include <exception>
#include <string>
#include <vector>

namespace trainyard::host {

using Names = std::vector<std::string>;

void inform(const std::string& message);
void warn(const std::string& message);
void report_error(const std::string& message);
/// From here on only rank 0 informs and warns, and errors name their rank.
void set_log_rank(int rank);

/// An exception's message, without LibTorch's stack dump.
std::string message_of(const std::exception& error);

std::string join(const Names& names, const std::string& separator = ", ");
/// The first few, and how many more there are.
std::string some_of(const Names& names, std::size_t most = 8);
/// "did you mean 'x'?" if a candidate is close, else a list of them; empty if there are none.
std::string suggest(const std::string& given, const Names& candidates);
/// 1,234,567
std::string with_commas(std::int64_t number);

}  // namespace trainyard::host
