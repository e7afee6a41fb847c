#include "trainyard/kit.hpp"

#include <cstdio>

#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard {
namespace {

std::string for_shell(const std::filesystem::path& path) {
  std::string word = "'";
  for (const char c : absolute(path).string())
    word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

}  // namespace

std::string plugin_faults(const std::filesystem::path& plugin,
                          const std::filesystem::path& examples) {
  const std::string command =
      for_shell(installation_path() / "bin/trainyard") + " test-plugin " + for_shell(plugin) +
      (examples.empty() ? "" : " --examples " + for_shell(examples)) + " 2>&1";
  FILE* output =
      popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): its words are quoted.
  if (output == nullptr) throw Error("cannot run ", command);
  std::string report;
  for (int c = 0; (c = std::fgetc(output)) != EOF;) report += static_cast<char>(c);
  return pclose(output) == 0 ? "" : command + " failed:\n" + report;
}

}  // namespace trainyard
