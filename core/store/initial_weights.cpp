#include "store/initial_weights.hpp"

#include <regex>

#include "config/globs.hpp"
#include "store/checkpoints.hpp"
#include "trainyard/digest.hpp"

namespace trainyard::host {
namespace {

class Renamer {
 public:
  Renamer(const Value& rules, const std::string& key) : key_(key + ".rename") {
    if (rules.is_table()) {
      for (const auto& [from, to] : rules.entries()) prefixes_[from] = to.as_text();
      return;
    }
    for (const Value& rule : rules.items()) {
      if (rule.items().size() != 2)
        raise_fault(rule, key_, "expected [regular expression, replacement], got " + rule.str());
      try {
        patterns_.emplace_back(rule.items()[0].as_text(), rule.items()[1].as_text());
      } catch (const std::regex_error& error) {
        raise_fault(rule, key_, rule.items()[0].str() + " is no regular expression", error.what());
      }
    }
  }

  // The longest prefix, or every pattern in turn.
  std::string operator()(std::string name) const {
    for (auto rule = prefixes_.rbegin(); rule != prefixes_.rend(); ++rule) {
      if (name.starts_with(rule->first)) return rule->second + name.substr(rule->first.size());
    }
    if (name.size() > 1024) return name;
    for (const auto& [from, to] : patterns_) name = std::regex_replace(name, from, to);
    return name;
  }

 private:
  std::string key_;
  std::map<std::string, std::string> prefixes_;
  std::vector<std::pair<std::regex, std::string>> patterns_;
};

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

TensorFile open_source(const Value& path, const std::string& key, TensorFiles& files) {
  if (const auto run = RunAddress::parse(path.as_text())) {
    const Checkpoint checkpoint = Checkpoints(run->folder).find(run->which, /*weights_only=*/true);
    const Names parts = parts_for(*run, checkpoint);
    TensorFile file = files.open(checkpoint.file(parts.front()));
    if (parts.size() > 1) {
      inform(fmt::format("{}: taking {}, which scored best", key,
                         checkpoint.file(parts.back()).filename().string()));
      file.overlay(files.open(checkpoint.file(parts.back())));
    }
    return file;
  }
  if (origin_of(path).is_path && !fs::exists(path.as_text())) {
    raise_fault(path, key, shown(path.as_text()) + " does not exist",
                "name a file or folder of tensors, a run folder, or hf:ORG/NAME");
  }
  return files.open(path.as_text());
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

Value path_in(const Value& source) { return source.is_table() ? source["path"] : source; }

// Loads one model from its sources in turn.
class ModelLoader {
 public:
  ModelLoader(const std::string& node, Weights& weights, Faults& faults)
      : prefix_(node + "."),
        key_("model." + node + ".weights"),
        weights_(weights),
        faults_(faults) {
    std::ranges::copy_if(weights.pieces(), std::back_inserter(pieces_),
                         [&](const Piece& piece) { return piece.name.starts_with(prefix_); });
  }

  void load(const Value& given, TensorFiles& files) {
    if (path_in(given).is_none()) return;  // It is a needed run that has not been trained.
    const Value source =
        given.is_table() ? given : placed_at(Value::table({{"path", given}}), given);
    TensorFile file = guarded(key_, [&] { return open_source(source["path"], key_, files); });
    const Renamer rename(source["rename"], key_);
    std::map<std::string, std::string> offered;  // From the model's names to the file's.
    for (const auto& entry : file.tensors()) {
      if (const auto [at, fresh] = offered.emplace(rename(entry.first), entry.first); !fresh) {
        faults_.add(source, key_,
                    fmt::format("`rename` turns both {} and {} into {}", at->second, entry.first,
                                at->first));
      }
    }
    Globs only(source["only"], key_ + ".only");
    Globs skip(source["skip"], key_ + ".skip");
    Globs grow(source["grow"], key_ + ".grow");
    std::size_t count = 0;
    for (const Piece& piece : pieces_) {
      const std::string name = piece.name.substr(prefix_.size());
      const std::int64_t dimensions = std::ssize(piece.shape());
      const bool chosen = only.matches(name, dimensions) || only.empty();
      const bool may_grow = grow.matches(name, dimensions);
      if (skip.matches(name, dimensions)) {
        settled_.insert(name);
      } else if (chosen) {
        wanted_.insert(name);
        const auto found = find(offered, piece);
        if (found == offered.end()) continue;
        copy(file, found->second, piece, may_grow, source);
        offered.erase(found);
        settled_.insert(name);
        ++count;
      }
    }
    for (const Globs* globs : {&only, &skip, &grow}) globs->report_unused(faults_);
    for (const auto& entry : offered) unused_.push_back(entry.first);
    inform(fmt::format("{}: {} of the {} tensors in {}", key_, count, file.tensors().size(),
                       shown(file.path())));
  }

  std::string finish(const Value& sources) {
    Names missing;
    std::ranges::set_difference(wanted_, settled_, std::back_inserter(missing));
    if (!missing.empty()) {
      faults_.add(sources, key_, "no source has " + some_of(missing),
                  unused_.empty()
                      ? "add a source, or `skip` them"
                      : "`skip` them, or `rename` to them; left over are " + some_of(unused_, 4));
    }
    return digest_.hex();
  }

 private:
  // A run's checkpoint has NODE.NAME, a published file NAME, and either may know a tied weight
  // under another of its names.
  std::map<std::string, std::string>::iterator find(std::map<std::string, std::string>& offered,
                                                    const Piece& piece) const {
    Names names{piece.name};
    if (piece.layout != nullptr)
      names.insert(names.end(), piece.layout->aliases.begin(), piece.layout->aliases.end());
    for (const std::string& name : names) {
      for (const std::string& spelling : {name.substr(prefix_.size()), name}) {
        if (const auto found = offered.find(spelling); found != offered.end()) return found;
      }
    }
    return offered.end();
  }

  void copy(TensorFile& file, const std::string& name, const Piece& piece, bool may_grow,
            const Value& source) {
    const at::IntArrayRef has = file.tensors().at(name).shape;
    const at::IntArrayRef needs = piece.shape();
    const bool could_grow =
        !has.empty() && !needs.empty() && has[0] < needs[0] && has.slice(1) == needs.slice(1);
    if (has != needs && !(may_grow && could_grow)) {
      faults_.add(source, key_,
                  c10::str(name, " has the shape ", has, " in ", shown(file.path()),
                           ", but the model needs ", needs),
                  could_grow ? "name it in `skip`, or in `grow` to fill its first rows"
                             : "name it in `skip`, or change the model's options");
      return;
    }
    at::Tensor tensor = file.read(name);
    digest_.add(piece.name).add(tensor.const_data_ptr(), tensor.nbytes());
    if (has != needs) {
      const at::Tensor grown = weights_.whole(piece).clone();
      grown.narrow(0, 0, has[0]).copy_(tensor);
      tensor = grown;
    }
    weights_.assign(piece, tensor);
  }

  std::string prefix_;
  std::string key_;
  Weights& weights_;
  Faults& faults_;
  Pieces pieces_;
  std::set<std::string> wanted_;
  std::set<std::string> settled_;  // Loaded or skipped.
  Names unused_;
  Digest digest_;
};

}  // namespace

void configure_models(Planner& planner, const Plan& plan, TensorFiles& files,
                      const fs::path& stored) {
  for (const auto& [name, table] : plan.stages(Kind::model)) {
    if (const auto source = origin_of(table["use"]).source; source && source->folder == stored)
      continue;
    for (const Value& given : table["weights"].items()) {
      const Component& component = planner.registry().get(Kind::model, table["use"]);
      const Value path = path_in(given);
      if (component.schema["configurable"] != true || given["config"] == false || !path.is_text())
        continue;
      const std::string key = "model." + name + ".weights";
      const Value config = guarded(key, [&] { return files.config(path.as_text()); });
      if (config.is_none()) continue;
      try {
        planner.add_defaults(name, component.entry->options_for(config), path);
      } catch (const std::exception& error) {
        raise_fault(
            path, key,
            fmt::format("the config of {} does not fit {}: {}", shown(path.as_text()),
                        component.name, message_of(error)),
            "use another model, or write { path = ..., config = false } and give the options");
      }
      break;
    }
  }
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
    inputs.add("model." + name, "weights", Role::weights, join(spelt), [paths, &files] {
      Digest digest;
      for (const std::string& path : paths) digest.add(fingerprint_of(path, files));
      return digest.hex();
    });
  }
}

Value load_initial_weights(const Plan& plan, Weights& weights, TensorFiles& files,
                           const std::function<bool(const std::string&)>& picks) {
  Faults faults;
  Value fingerprints = Value::table();
  for (const auto& [name, table] : plan.stages(Kind::model)) {
    if (picks && !picks(name)) continue;
    ModelLoader loader(name, weights, faults);
    for (const Value& source : table["weights"].items()) loader.load(source, files);
    fingerprints.set(
        name, table["weights"].items().empty() ? "from the seed" : loader.finish(table["weights"]));
  }
  faults.raise();
  weights.synchronize();
  return fingerprints;
}

}  // namespace trainyard::host
