#include "train/provenance.hpp"

#include <ATen/Version.h>

#include "config/render.hpp"
#include "trainyard/digest.hpp"

namespace trainyard::host {
namespace {

// LibTorch is too large to read at every start; its size and first megabytes tell builds apart.
std::string build_id(const fs::path& file) {
  return Digest().add(digest_file(file, 4 << 20)).add(std::to_string(fs::file_size(file))).hex();
}

}  // namespace

Value data_fingerprints(Job& job) {
  std::set<std::string> names = job.plan().training_sets();
  names.insert(job.plan().validate.begin(), job.plan().validate.end());
  Value fingerprints = Value::table();
  for (const std::string& name : names)
    fingerprints.set(name, job.feed().datasets().open(name).fingerprint());
  return fingerprints;
}

void check_data(const Value& manifest, const Value& fingerprints, bool allowed) {
  Names lines;
  for (const Difference& change : differences(manifest["data"], fingerprints, {"dataset"}))
    lines.push_back(change.str());
  if (lines.empty()) return;
  const std::string message =
      "the data has changed since the checkpoint:\n  " + join(lines, "\n  ");
  if (allowed) return warn(message);
  throw UsageError(
      message +
      "\nRestore it, start afresh under another run.name, or go on with --allow-changed-data.");
}

void check_names(const Value& facts_before, const Value& facts_now) {
  for (const auto& [fact, value] : facts_before.entries()) {
    if (!value.is_list() || value.items().empty() || !value.items().front().is_text()) continue;
    const Value::List& before = value.items();
    const Value::List now = facts_now[fact].is_list() ? facts_now[fact].items() : Value::List();
    const auto [was, is] = std::ranges::mismatch(before, now);
    if (was == before.end() && is == now.end()) continue;
    throw UsageError(fmt::format(
        "the training set's {} have changed since the checkpoint: number {} was {} and is "
        "{}\nRestore them, or start afresh under another run.name.",
        fact, was - before.begin(), was == before.end() ? "unused" : was->str(),
        is == now.end() ? "gone" : is->str()));
  }
}

Value circumstances(Job& job) {
  Value plugins = Value::table();
  for (const auto& entry : job.stages().registry().loaded()) {
    if (!plugins.find(entry.second.plugin))
      plugins.set(entry.second.plugin, build_id(entry.second.file));
  }
  const auto versioned = [](const char* version, const fs::path& file) {
    return Value::table({{"version", version}, {"build", build_id(file)}});
  };
  // Variables may hold secrets, so only those that shape the experiment get a digest, and a short
  // one.
  const std::string identity = job.plan().identity.str();
  Value environment = Value::table();
  for (const auto& [name, text] : job.plan().environment) {
    if (identity.find("${env." + name) != std::string::npos)
      environment.set(name, Digest().add(text).hex().substr(0, 4));
  }
  const Machine& machine = job.machine();
  return Value::table({
      {"host", versioned(TRAINYARD_VERSION, executable_path())},
      {"libtorch", versioned(TORCH_VERSION, libtorch_file())},
      {"plugins", plugins},
      {"environment", environment},
      {"layout", Value::table({{"device", c10::DeviceTypeName(machine.device.type(), true)},
                               {"cpu", at::get_cpu_capability()},
                               {"precision", machine.precision},
                               {"threads", machine.threads},
                               {"ranks", job.group().size()},
                               {"shard", job.plan().run.shard},
                               {"micro_batch_size", job.feed().micro_batch_size()}})},
  });
}

void report_changes(const Value& before, const Value& now) {
  Names lines;
  for (const auto& [key, value] : now.entries()) {
    for (const Difference& change : differences(before[key], value, {key})) {
      if (!change.before.is_none() && !change.after.is_none()) lines.push_back(change.str());
    }
  }
  if (lines.empty()) return;
  warn(
      "these have changed since the checkpoint, so the result may differ from an unbroken run's:\n "
      " " +
      join(lines, "\n  "));
}

}  // namespace trainyard::host
