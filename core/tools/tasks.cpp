// `init TASK DATA`: a copy of a task's pipeline, with the user's values and all its comments.
#include <regex>

#include "config/interpolation.hpp"
#include "config/reader.hpp"
#include "tools/commands.hpp"
#include "train/job.hpp"
#include "trainyard/files.hpp"

namespace trainyard::cli {
namespace {

fs::path pipeline_of(const std::string& task) {
  std::set<std::string> tasks;
  for (const auto& file : fs::directory_iterator(shipped("pipelines/tasks")))
    tasks.insert(file.path().stem());
  if (tasks.contains(task)) return shipped("pipelines/tasks/" + task + ".toml");
  throw UsageError(
      fmt::format("there is no task '{}'; {}", task, suggest(task, {tasks.begin(), tasks.end()})));
}

// Replaces the line of a key, also one that is commented out, or adds one to its table.
void write_setting(std::string& text, const std::string& setting) {
  const std::size_t equals = setting.find('='), dot = setting.rfind('.', equals);
  const std::string name = setting.substr(dot + 1, equals - dot - 1),
                    given = setting.substr(equals + 1);
  const std::size_t header = text.find("\n[" + setting.substr(0, dot) + "]");
  if (header == std::string::npos)
    throw UsageError(fmt::format(
        "--set {}: init sets only the keys of tables that the file has; edit it afterwards",
        setting));
  const std::size_t first = text.find('\n', header + 1), end = text.find("\n[", first);
  const std::size_t old =
      std::min(text.find("\n" + name + " = ", first), text.find("\n# " + name + " = ", first));
  const std::string line = "\n" + name + " = " + guess_value(given, {}).str();
  if (old < end && text[text.find('\n', old + 1) - 1] == '[')
    throw UsageError(fmt::format(
        "--set {}: init does not replace that list; edit the file afterwards", setting));
  old < end ? text.replace(old, text.find('\n', old + 1) - old, line) : text.insert(first, line);
}

}  // namespace

int init_task(const Arguments& arguments) {
  const fs::path source = pipeline_of(arguments.name);
  const fs::path out = arguments.out.empty() ? arguments.name + ".toml" : arguments.out;
  need_absent(out);
  const auto quoted = [](const std::string& text) { return Value(without_references(text)).str(); };
  Names settings{"vars.data=" + quoted(arguments.dataset),
                 "run.dir=" + quoted("runs/" + out.stem().string())};
  for (const auto& [name, value] : arguments.settings.entries())
    settings.push_back("vars." + name + "=" + quoted(value.as_text()));
  settings.insert(settings.end(), arguments.set.begin(), arguments.set.end());

  // What is wrong with the data shows now, and so does what the task makes of it.
  Job job({{source}, settings}, Purpose::train);
  const std::int64_t training = job.feed().training_set().size();
  const std::int64_t validation = job.feed().datasets().open("val").size();
  job.close();

  std::string text = std::regex_replace(read_text(source, 1 << 20),
                                        std::regex(R"(\.\./\.\./configs/)"), "trainyard:configs/");
  for (const std::string& setting : settings) write_setting(text, setting);
  make_folder(absolute_path(out).parent_path());
  replace_file(out, text);
  inform(fmt::format("wrote {}, for {} training and {} validation samples; to train:", out.string(),
                     training, validation));
  print(fmt::format("trainyard run '{}'\n",
                    std::regex_replace(out.string(), std::regex("'"), "'\\''")));
  return 0;
}

}  // namespace trainyard::cli
