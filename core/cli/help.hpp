// What the command line says of itself: its help, and completion for shells.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"

namespace trainyard::cli {

inline constexpr const char* kExamples = R"(Examples:
  trainyard init table houses.csv --target price
  trainyard run pipelines/quickstart.toml
  trainyard run pipelines/quickstart.toml --set optimizer.main.lr=1e-3 --set run.epochs=2
  trainyard run base.toml overlay.toml --ranks 2
  trainyard check mine.toml --step
  trainyard check mine.toml --data --sheet samples.png
  trainyard resume runs/quickstart --set run.epochs=10 --set optimizer.main.schedule.length=100%
  trainyard replay runs/quickstart@120
  trainyard fork runs/quickstart@120 --set optimizer.main.lr=1e-4 --set run.dir=runs/slower
  trainyard runs
  trainyard eval runs/quickstart@best
  trainyard predict runs/photos@best new_photos --out predictions.csv
  trainyard export runs/quickstart@best net.safetensors --only net
  trainyard chat runs/chat_sft@best
  trainyard generate hf:HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Name a bird."
  trainyard sweep mine.toml --over optimizer.main.lr=1e-3,3e-3 --over run.seed=0,1
  trainyard report runs/first runs/second
  trainyard plugins adamw
  trainyard new-plugin loss focal

RUN is a run folder, optionally with @last, @best or @STEP.
Exit status: 0 done, 1 failed while running, 2 bad pipeline or usage,
128+N after saving on signal N.)";

// Keeps the layout of the examples, which CLI11 would flow into one paragraph.
struct Help : CLI::Formatter {
  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    const std::string text = CLI::Formatter::make_help(app, std::move(name), mode);
    return app->get_parent() == nullptr ? text + "\n" + kExamples + "\n" : text;
  }
};

// Commands and their flags; anything else completes as a file does.
inline std::string completion_for(const CLI::App& app, const std::string& shell) {
  Names commands;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    Names flags;
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
    }
    commands.push_back(command->get_name());
    cases += fmt::format("    {}:-*) words='{}' ;;\n", command->get_name(), join(flags, " "));
  }
  Names kinds;
  for (const Kind kind : all_kinds()) kinds.emplace_back(kind_name(kind));
  return fmt::format(R"script({}_trainyard() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  case ${{COMP_WORDS[1]}}:$word in
{}    plugins:*) words=$("${{COMP_WORDS[0]}}" plugins 2>/dev/null | awk '{{print $1}}') ;;
    new-plugin:*) words='{}' ;;
  esac
  ((COMP_CWORD > 1)) || words='{} --help --version'
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _trainyard trainyard
)script",
                     shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "", cases,
                     join(kinds, " "), join(commands, " "));
}

}  // namespace trainyard::cli
