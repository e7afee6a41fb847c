#include "train/provenance.hpp"

#include <ATen/Version.h>

#include <condition_variable>

#include "trainyard/activity.hpp"
#include "trainyard/digest.hpp"

namespace trainyard::host {

// LibTorch is too large to read at every start; its size and first megabytes tell builds apart.
std::string build_id(const fs::path& file) {
  return Digest().add(digest_file(file, 4 << 20)).add(std::to_string(fs::file_size(file))).hex();
}

Value data_fingerprints(Job& job, const std::set<std::string>& names) {
  Value fingerprints = Value::table();
  for (const std::string& name : names)
    fingerprints.set(name, job.feed().datasets().open(name).fingerprint());
  return fingerprints;
}

Value data_fingerprints(Job& job) {
  std::set<std::string> names = job.plan().training_sets();
  names.insert(job.plan().validate.begin(), job.plan().validate.end());
  return data_fingerprints(job, names);
}

Value record_of(TrackedInput& input) {
  if (!input.is_unconfirmed()) return Value::table({{"contents", input.fingerprint().contents}});
  return Value::table(
      {{"contents", input.remembered.contents}, {"stamps", input.remembered.stamps}});
}

void track_training_stages(Job& job) {
  job.graph();
  for (const auto& [name, table] : job.plan().stages(Kind::optimizer)) {
    job.stages().create<Optimizer>(table, "optimizer." + name);
    if (table["schedule"].is_table())
      job.stages().create<Schedule>(table["schedule"], "optimizer." + name + ".schedule");
  }
  for (const auto& [name, table] : job.plan().stages(Kind::callback))
    job.stages().create<Callback>(table, "callback." + name);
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
  Value all = Value::table({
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
  if (job.plan().run.mesh) all.find("layout")->set("mesh", job.mesh().shape().table());
  if (machine.device.is_cuda())
    all.find("layout")->set("fused_kernels", job.plan().run.fused_kernels);
  return all;
}

Confirmation::Confirmation(const TrackedInputs& inputs, const RunFolder& folder) {
  std::map<std::string, std::function<Fingerprint()>> waiting;
  for (const auto& [key, input] : inputs.all) {
    if (input.is_unconfirmed()) waiting[key] = input.work_out;
  }
  if (waiting.empty()) return;
  thread_ = std::jthread([waiting, &folder](const std::stop_token& stop) {
    std::mutex mutex;  // The start of training has the disk to itself.
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(2),
                                           [] { return false; });
    Activity::hide_on_this_thread();
    Value records = folder.manifest()["inputs"];
    try {
      for (const auto& [key, work_out] : waiting) {
        if (stop.stop_requested()) return;
        records.set(key, Value::table({{"contents", work_out().contents}}));
        folder.amend("inputs", records);
      }
    } catch (const std::exception& error) {
      if (!stop.stop_requested())
        warn("the run's files could not be checked: " + message_of(error));
    }
  });
}

Confirmation::~Confirmation() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  Activity::interrupt_all(true);
  thread_.join();
  Activity::interrupt_all(false);
}

}  // namespace trainyard::host
