#include "store/weight_sources.hpp"

#include "config/reader.hpp"
#include "registry/stores.hpp"
#include "store/checkpoints.hpp"
#include "store/run_folder.hpp"

namespace trainyard::host {
namespace {

// The parts of a run's checkpoint that stand for its weights. RUN@best means those that scored
// best, which is the weight set that the run validated.
Names parts_for(const RunAddress& run, const Checkpoint& checkpoint) {
  const Value set = read_manifest(run.folder)["experiment"]["run"]["eval_weights"];
  const Value& best_by = checkpoint.manifest["best_by"];
  if (run.which != "best" || !set.is_text() || !checkpoint.has(weights_part(set.as_text())) ||
      (best_by.is_text() && best_by.as_text().find(" train/") != std::string::npos))
    return {weights_part("")};
  return {weights_part(""), weights_part(set.as_text())};
}

std::string fingerprint_of(const std::string& path, TensorFiles& files) {
  const auto run = RunAddress::parse(path);
  if (!run) return files.fingerprint(path);
  const Checkpoint checkpoint = Checkpoints(run->folder).find(run->which, /*weights_only=*/true);
  std::string checksums;
  for (const std::string& part : parts_for(*run, checkpoint))
    checksums += checkpoint.checksum(part);
  return checksums;
}

Value::List with_bases(const std::string& model, Value::List sources, TensorFiles& files,
                       int depth) {
  constexpr int kDeepest = 32;
  if (sources.empty() || !path_in(sources.front()).is_text()) return sources;
  const Value first = sources.front();
  const Value& path = path_in(first);
  const std::string key = "model." + model + ".weights";
  if (depth > kDeepest)
    raise_fault(path, key, "these weights build on themselves", "name their base model first");
  Value::List bases;
  if (const auto run = RunAddress::parse(path.as_text())) {
    if (first.is_table() ||
        Checkpoints(run->folder).find(run->which, /*weights_only=*/true).manifest["partial"] !=
            true)
      return sources;
    Faults reported_later;
    const Value earlier =
        read_toml(run->folder / kPipelineFile, {}, reported_later)["model"][model]["weights"];
    bases = earlier.is_list() || earlier.is_none() ? earlier.items() : Value::List{earlier};
  } else if (first["config"] != false && (!origin_of(path).is_path || fs::exists(path.as_text()))) {
    if (const auto base = guarded(key + ": " + shown(path.as_text()),
                                  [&] { return files.base_of(path.as_text()); })) {
      bases = {placed_at(*base, path)};
      if (first.is_table())
        bases.front() = first, bases.front().set("path", placed_at(*base, path));
      sources.front() = path;  // Its `skip` and `grow` are meant for the whole model.
    }
  }
  bases = with_bases(model, std::move(bases), files, depth + 1);
  sources.insert(sources.begin(), bases.begin(), bases.end());
  return sources;
}

}  // namespace

Value::List sources_of(const std::string& model, const Value& table, TensorFiles& files) {
  return with_bases(model, table["weights"].items(), files, 0);
}

Names addresses_of(const std::string& model, const Value& table, TensorFiles& files) {
  Names paths;
  for (const Value& source : sources_of(model, table, files)) {
    if (path_in(source).is_text()) paths.push_back(path_in(source).as_text());
  }
  return paths;
}

void need_source(const Value& path, const std::string& key) {
  const std::string& text = path.as_text();
  if ((is_stored(text) ? !is_file(text) && !is_folder(text)
                       : origin_of(path).is_path && !fs::exists(text)) &&
      !RunAddress::parse(text)) {
    raise_fault(path, key, shown(path.as_text()) + " does not exist",
                "name a file or folder of tensors, a run folder, or hf:ORG/NAME");
  }
}

TensorFile open_source(const Value& path, const std::string& key, TensorFiles& files) {
  if (const auto run = RunAddress::parse(path.as_text())) {
    const Checkpoint checkpoint = Checkpoints(run->folder).find(run->which, /*weights_only=*/true);
    const Names parts = parts_for(*run, checkpoint);
    TensorFile file = files.open(checkpoint, parts.front());
    if (parts.size() > 1) {
      inform(fmt::format("{}: taking {}, which scored best", key,
                         checkpoint.name_of(parts.back()).filename().string()));
      file.overlay(files.open(checkpoint, parts.back()));
    }
    return file;
  }
  need_source(path, key);
  return files.open(path.as_text());
}

Value config_of(const Value& source, const std::string& key, TensorFiles& files) {
  if (source["config"] == false || !path_in(source).is_text()) return {};
  Value config = guarded(key, [&] { return files.config(path_in(source).as_text()); });
  for (const Value& ignored : source["ignore_keys"].items()) {
    const Names parts = split_key(ignored.as_text());
    Value* table = &config;
    for (std::size_t i = 0; table != nullptr && i + 1 < parts.size(); ++i)
      table = table->find(parts[i]);
    if (config.find(ignored.as_text()) != nullptr) {
      config.erase(ignored.as_text());
    } else if (parts.empty() || table == nullptr || table->find(parts.back()) == nullptr) {
      raise_fault(ignored, key + ".ignore_keys", "the config has no key " + ignored.str(),
                  suggest(ignored.as_text(), names_in(config)));
    } else {
      table->erase(parts.back());
    }
  }
  return config;
}

void track_initial_weights(const Plan& plan, TensorFiles& files, TrackedInputs& inputs,
                           bool may_download) {
  for (const auto& [name, table] : plan.stages(Kind::model)) {
    Names paths;
    bool at_hand = true;
    for (const Value& source : table["weights"].items()) {
      if (!path_in(source).is_text()) continue;
      paths.push_back(path_in(source).as_text());
      at_hand &= origin_of(path_in(source)).is_path;
    }
    if (paths.empty() || (!at_hand && !may_download)) continue;
    Names spelt;
    for (const std::string& path : paths) spelt.push_back(shown(path));
    inputs.add("model." + name, "weights", Role::weights, join(spelt), [name, table, &files] {
      Digest digest;
      for (const std::string& path : addresses_of(name, table, files))
        digest.add(fingerprint_of(path, files));
      return digest.hex();
    });
  }
}

}  // namespace trainyard::host
