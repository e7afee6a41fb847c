// The option `files`: files, folders and patterns.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard {

using Paths = std::vector<std::filesystem::path>;

struct FileKinds {
  std::vector<std::string> endings;
  /// Whether .gz or .zst may follow them.
  bool may_be_packed = false;
  const char* option = "files";
};

/// A folder gives the files below it that have one of these endings, through links too. Folders and
/// patterns are sorted. What is passed over is logged.
Paths list_files(const Paths& given, const FileKinds& kinds, const Context& context);

/// Whether a file or folder of this name belongs to the system, and not to the data.
bool is_hidden(std::string_view name);

/// Logs "WHAT are left out (5): A, B, C, ...", unless there is none.
template <class Names>
void log_left_out(const Context& context, Severity severity, const Names& names,
                  const std::string& what) {
  constexpr std::size_t kNamed = 3;
  if (names.empty()) return;
  const auto first = std::span(names).first(std::min(kNamed, names.size()));
  context.log(severity, c10::str(what, " are left out (", names.size(), "): ",
                                 c10::Join(", ", first), names.size() > kNamed ? ", ..." : ""));
}

}  // namespace trainyard
