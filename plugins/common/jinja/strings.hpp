// Python's methods of text, which keep each byte's mark.
#pragma once

#include "object.hpp"

namespace trainyard::jinja {

/// As UTF-8.
std::string character(std::int32_t point);

/// Where the text begins and ends without the `characters`, which are white space by default.
std::pair<std::size_t, std::size_t> unstripped(const String& text, const Object& characters,
                                               bool left, bool right);
/// The place of `needle` from `start` on, or npos.
std::size_t search(const String& text, const String& needle, std::size_t start = 0);
String joined(const String& separator, const Objects& items);

using StringMethod = Object (*)(const String& self, const Arguments& arguments);
/// Null if text has no such method.
StringMethod string_method(std::string_view name);

}  // namespace trainyard::jinja
