// `trainyard generate` and `trainyard chat`.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::decoder {

/// Answers each text that the session brings. The model takes at most `positions` tokens.
void converse(const Talker::Session& session, std::int64_t positions, Context& context);

}  // namespace trainyard::decoder
