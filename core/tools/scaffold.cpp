// `init` and `new-plugin`: copies of shipped files, with some words replaced.
#include "tools/commands.hpp"
#include "trainyard/files.hpp"

namespace trainyard::cli {
namespace {

using Replacements = std::vector<std::pair<std::string, std::string>>;

void copy_replacing(const fs::path& from, const fs::path& to, const Replacements& replacements) {
  const std::string text = read_text(from, 1 << 20);
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const auto found = std::ranges::find_if(replacements, [&](const auto& pair) {
      return text.compare(at, pair.first.size(), pair.first) == 0;
    });
    result += found != replacements.end() ? found->second : text.substr(at, 1);
    at += found != replacements.end() ? found->first.size() : 1;
  }
  replace_file(to, result);
}

std::string class_name_of(const std::string& name) {
  std::string result;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (name[i] != '_')
      result += i == 0 || name[i - 1] == '_' ? static_cast<char>(std::toupper(name[i])) : name[i];
  }
  return result;
}

void check_name(Kind kind, const std::string& name) {
  if (name.empty() || std::islower(static_cast<unsigned char>(name[0])) == 0 ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
    throw UsageError(fmt::format(
        "'{}' is no name for a component; use small letters, digits and _, from a letter on",
        name));
  const Registry registry({});
  const Names taken{"all",     "clean", "help",   "install",
                    "package", "test",  "options"};  // By CMake, and within the class.
  if (std::ranges::count(taken, name) + std::ranges::count(registry.offered(kind), name) +
          std::ranges::count(registry.files(), name, &PluginFile::name) >
      0)
    throw UsageError(
        fmt::format("the name '{}' is taken; choose another, such as my_{}", name, name));
}

// Where cmake, ninja and clang++ are, and then this program.
std::string search_path() {
  const fs::path own = installation_path() / "bin";
  return fs::exists(own / "cmake") || !fs::exists(TRAINYARD_TOOLS)
             ? own.string()
             : own.string() + ":" TRAINYARD_TOOLS;
}

}  // namespace

fs::path shipped(const std::string& path) { return installation_path() / "share/trainyard" / path; }

void need_absent(const fs::path& path) {
  if (fs::exists(fs::symlink_status(path)))
    throw UsageError(shown(path) + " exists already; move it, or choose another name");
}

int init(const Arguments& arguments) {
  if (!arguments.dataset.empty()) return init_task(arguments);
  const fs::path folder = absolute_path(arguments.name.empty() ? "." : arguments.name);
  const fs::path plan = folder / "pipeline.toml";
  const fs::path data = folder / "data/fashion-mnist";
  need_absent(plan);
  need_absent(data);
  make_folder(data);
  for (const auto& file : fs::directory_iterator(shipped("pipelines/data/fashion-mnist"))) {
    if (file.path().extension() == ".gz" || file.path().extension() == ".md")
      replace_file(data / file.path().filename(), read_bytes(file, SIZE_MAX));
  }
  copy_replacing(shipped("pipelines/quickstart.toml"), plan,
                 {{"../configs/", "trainyard:configs/"}, {"\"quickstart\"", "\"starter\""}});
  if (fs::exists(shipped("pipelines/tasks/" + arguments.name + ".toml")))
    warn(fmt::format(
        "this is the starter; for the task, also name your data: trainyard init {} DATA",
        arguments.name));
  inform(fmt::format("wrote {} and {}; to train:", shown(plan), shown(data)));
  print(fmt::format("trainyard run '{}'\n", shown(plan)));
  return 0;
}

int new_plugin(const Arguments& arguments) {
  const std::optional<Kind> kind = kind_named(arguments.kind);
  if (!kind) {
    Names kinds;
    for (const Kind each : all_kinds()) kinds.emplace_back(kind_name(each));
    throw UsageError(
        fmt::format("there is no kind '{}'; {}", arguments.kind, suggest(arguments.kind, kinds)));
  }
  const std::string& name = arguments.name;
  check_name(*kind, name);
  const fs::path folder = absolute_path(name);
  need_absent(folder);
  make_folder(folder);
  const Replacements words{
      {"my_stage", name}, {"MyStage", class_name_of(name)}, {"my_kind", arguments.kind}};
  for (const auto& [from, to] : Replacements{{arguments.kind + ".cpp", name + ".cpp"},
                                             {arguments.kind + ".toml", "pipeline.toml"},
                                             {"CMakeLists.txt", "CMakeLists.txt"},
                                             {"README.md", "README.md"}})
    copy_replacing(shipped("template/" + from), folder / to, words);
  inform(fmt::format("wrote {}/; to build, test and train:", name));
  print(fmt::format(R"(export PATH='{1}':"$PATH"
cmake -S {0} -B {0}/build -G Ninja -DCMAKE_CXX_COMPILER=clang++
cmake --build {0}/build
ctest --test-dir {0}/build --output-on-failure
trainyard run {0}/pipeline.toml
)",
                    name, search_path()));
  return 0;
}

}  // namespace trainyard::cli
