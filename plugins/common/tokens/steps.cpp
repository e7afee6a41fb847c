#include "steps.hpp"

namespace trainyard::tokens {

Text replaced(TextView text, const Pattern& pattern, const std::string& content) {
  Text result;
  pattern.cut(text.bytes, [&](std::size_t begin, std::size_t end, bool matches) {
    matches ? result.add(content, text.marks[begin]) : result.add(text.part(begin, end));
  });
  return result;
}

Step replace(const Pattern& pattern, const std::string& content) {
  return [=](TextView text, const Emit& emit) {
    emit(replaced(text, pattern, content).view(text.first));
  };
}

Step prepend(const std::string& prefix, bool unless_there, bool only_first) {
  return [=](TextView text, const Emit& emit) {
    const bool leaves = text.bytes.empty() || (unless_there && text.bytes.starts_with(prefix)) ||
                        (only_first && !text.first);
    leaves ? emit(text) : emit(Text().add(prefix, text.marks[0]).add(text).view(text.first));
  };
}

std::string prepend_scheme(Json metaspace) {
  return text_entry(metaspace, "prepend_scheme",
                    entry(metaspace, "add_prefix_space", true) ? "always" : "never");
}

// Printable Latin-1 stands for itself, and the other bytes take U+0100 onwards.
const std::array<std::string, 256>& byte_characters() {
  static const std::array<std::string, 256> characters = [] {
    std::array<std::string, 256> all;
    for (int byte = 0, next = 256; byte < 256; ++byte) {
      const int point = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : next++;
      all[byte] = spelling_of(point);
    }
    return all;
  }();
  return characters;
}

}  // namespace trainyard::tokens
