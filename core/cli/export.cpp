// `export`: a run's weights as one file, or as a folder that another library loads.
#include "cli/commands.hpp"
#include "config/reader.hpp"
#include "train/job.hpp"

namespace trainyard::cli {
namespace {

struct Exported {
  std::string node;
  Pieces pieces;  // Without the node's name.
  std::vector<std::pair<std::string, std::string>> files;
};

std::vector<Exported> collect(Job& job) {
  std::vector<Exported> models;
  for (const Node& node : job.graph().nodes()) {
    if (!node.model || node.plan.owner != node.plan.name) continue;
    Exported& model = models.emplace_back(Exported{node.plan.name});
    if (auto* publishable = node.model->unguarded().as<Publishable>()) {
      const at::NoGradGuard no_gradients;
      guarded(node.plan.key(), [&] {
        for (const auto& [name, tensor] : publishable->published_tensors())
          model.pieces.push_back({name, tensor.detach()});
        model.files = publishable->published_files();
      });
      continue;
    }
    for (Piece piece : job.graph().weights().pieces()) {
      if (!piece.name.starts_with(model.node + ".")) continue;
      piece.name.erase(0, model.node.size() + 1);
      model.pieces.push_back(piece);
    }
  }
  return models;
}

void write_tensors(Job& job, const fs::path& out, const Pieces& pieces) {
  const fs::path partial = out.string() + ".partial";
  make_folder(out.parent_path());
  try {
    write_pieces(*job.files().own(), partial, pieces,
                 std::bind_front(&Weights::whole, &job.graph().weights()), true);
    sync_path(partial);
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
  fs::rename(partial, out);
}

}  // namespace

int export_weights(const Arguments& arguments) {
  arguments.need_run();
  Job job(arguments.sources(), Purpose::evaluate);
  const Value& tables = job.plan().tree["model"];
  for (const std::string& node : arguments.only) {
    if (tables[node].find("use") != nullptr) continue;
    throw UsageError(fmt::format("--only {}: no model of that name has weights; {}", node,
                                 suggest(node, names_in(tables))));
  }
  if (job.files().own() == nullptr)
    throw UsageError("the run's checkpointer, which would write the file, is switched off");
  const std::string set = !arguments.weights.empty()
                              ? arguments.weights
                              : job.plan().run.eval_weights.value_or(kLiveWeights);
  const std::int64_t step = load_run(job, arguments, set == kLiveWeights ? "" : set);

  // Models without tensors, such as a tokenizer, add their files whatever --only says.
  std::vector<Exported> models = collect(job);
  std::erase_if(models, [&](const Exported& model) {
    return !model.pieces.empty() && !arguments.only.empty() &&
           std::ranges::count(arguments.only, model.node) == 0;
  });
  const fs::path out = absolute_path(arguments.out);
  const std::string suffix = job.files().own()->call(&Checkpointer::suffix);
  const bool has_files =
      std::ranges::any_of(models, [](const Exported& model) { return !model.files.empty(); });
  const bool is_folder = has_files && out.extension() != suffix;
  if (!is_folder && fs::is_directory(out))
    throw UsageError(shown(out) + " is a folder; name the file to write");
  if (!is_folder && out.extension() != suffix) {
    throw UsageError(fmt::format("{}: the run's checkpointer writes {} files; name it {}",
                                 shown(out), suffix,
                                 shown(fs::path(out).replace_extension(suffix))));
  }
  if (is_folder && std::ranges::count_if(
                       models, [](const Exported& model) { return !model.pieces.empty(); }) > 1) {
    throw UsageError(fmt::format(
        "a folder holds one model; choose it with --only, or name a file that ends in {}", suffix));
  }

  Pieces pieces;
  for (const Exported& model : models) {
    for (Piece piece : model.pieces) {
      if (!is_folder && arguments.only.size() != 1) piece.name = model.node + "." + piece.name;
      pieces.push_back(piece);
    }
  }
  write_tensors(job, is_folder ? out / ("model" + suffix) : out, pieces);
  for (const Exported& model : models) {
    for (const auto& [name, contents] : model.files) {
      if (is_folder) replace_file(out / fs::path(name).filename(), contents);
    }
  }
  job.close();
  inform(fmt::format("wrote {} tensors, the {} weights of step {}, to {}", pieces.size(), set, step,
                     shown(out)));
  return 0;
}

}  // namespace trainyard::cli
