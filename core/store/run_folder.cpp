#include "store/run_folder.hpp"

#include <fcntl.h>

#include <cstring>
#include <fstream>

#include "config/render.hpp"
#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {
namespace {

constexpr std::int64_t kFormat = 1;
constexpr const char* kManifest = "manifest.json";
constexpr const char* kPipeline = "pipeline.toml";
constexpr const char* kMetrics = "metrics.jsonl";

std::unique_ptr<File> take_lock(const fs::path& folder) {
  auto file = std::make_unique<File>(folder / "lock", O_RDWR | O_CREAT);
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file->descriptor(), F_SETLK, &whole) == 0) return file;
  if (errno != EACCES && errno != EAGAIN) {
    warn(fmt::format("{} cannot be locked ({}); start no second run in it", shown(folder),
                     std::strerror(errno)));
    return file;
  }
  fcntl(file->descriptor(), F_GETLK, &whole);
  throw Error(shown(folder), " is locked by another run (process ", whole.l_pid,
              "); wait for it, stop it, or set another run.dir");
}

// Checkpoints and media never change in place, so a link is as good as a copy.
void link_files(const fs::path& from, const fs::path& to) {
  make_folder(to);
  for (const auto& entry : fs::directory_iterator(from)) {
    std::error_code failed;
    fs::create_hard_link(entry, to / entry.path().filename(), failed);
    if (failed) fs::copy_file(entry, to / entry.path().filename());
  }
}

}  // namespace

Value read_manifest(const fs::path& folder) {
  const fs::path file = folder / kManifest;
  if (!fs::exists(file)) return {};
  const std::string text = read_bytes(shown(file), kMaxManifestBytes);
  Value manifest;
  try {
    manifest = parse_json(text);
  } catch (const Error& error) {
    throw Error(shown(file), " is damaged: ", error.what(), "; restore it, or set another run.dir");
  }
  check_format(manifest, file, kFormat);
  return manifest;
}

fs::path branch_run(const fs::path& folder, const Checkpoint& checkpoint) {
  const std::string stem = fmt::format("{}-from-{}", folder.string(), checkpoint.step());
  fs::path branch = stem;
  for (int copy = 2; !fs::create_directory(branch); ++copy)
    branch = fmt::format("{}-{}", stem, copy);
  const Value& best = checkpoint.manifest["progress"]["best_step"];
  for (const std::int64_t step :
       std::set{checkpoint.step(), best.is_none() ? checkpoint.step() : best.as_integer()}) {
    const fs::path source = Checkpoints(folder).folder_of(step);
    if (fs::exists(source)) link_files(source, Checkpoints(branch).folder_of(step));
  }
  for (const char* name : {kMetrics, kPipeline, kManifest}) {
    if (fs::exists(folder / name)) fs::copy_file(folder / name, branch / name);
  }
  if (fs::exists(folder / kMediaFolder)) link_files(folder / kMediaFolder, branch / kMediaFolder);
  return branch;
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {
  make_folder(path_);
  lock_ = take_lock(path_);
  manifest_ = read_manifest(path_);
  for (const char* name : {kManifest, kPipeline, kMetrics, "checkpoints"}) {
    if (manifest_["experiment"].is_table() || !fs::exists(path_ / name)) continue;
    throw UsageError(
        fmt::format("{} is no run folder, and a run would overwrite its {}; set another run.dir",
                    shown(path_), name));
  }
  Checkpoints(path_).recover();
  const std::vector<fs::path> entries{fs::directory_iterator(path_), {}};
  for (const fs::path& entry : entries) {
    if (entry.filename().string().starts_with(".waiting-")) fs::remove(entry);  // See Group.
  }
}

void RunFolder::check_experiment(const Value& identity) const {
  if (manifest_.is_none()) return;
  Names lines;
  for (const Difference& difference : differences(manifest_["experiment"], identity))
    lines.push_back(difference.str());
  if (lines.empty()) return;
  throw UsageError(
      fmt::format("{0} holds a different experiment:\n  {1}\nSet another run.dir, or make that run "
                  "longer with: "
                  "trainyard resume {0} --set run.epochs=N",
                  shown(path_), join(lines, "\n  ")));
}

void RunFolder::store(Value manifest, const std::string& pipeline_toml) {
  manifest_ = std::move(manifest);
  manifest_.erase("format");
  manifest_.edit_entries().insert(manifest_.entries().begin(), {"format", kFormat});
  replace_file(path_ / kManifest, to_json(manifest_, 2) + "\n");
  replace_file(path_ / kPipeline, pipeline_toml);
  sync_path(path_);
}

void RunFolder::link_as(const std::string& name) const {
  const fs::path link = path_.parent_path() / name;
  if (fs::exists(link) && !fs::is_symlink(link)) return;
  const fs::path fresh = path_.string() + ".link";
  std::error_code failed;
  fs::remove(fresh, failed);
  fs::create_directory_symlink(path_.filename(), fresh, failed);
  if (!failed) fs::rename(fresh, link, failed);
  if (failed) warn(fmt::format("cannot make the link {}: {}", shown(link), failed.message()));
}

std::uintmax_t RunFolder::cut_metrics(std::int64_t step) {
  const fs::path file = path_ / kMetrics;
  metrics_ = std::make_unique<File>(file, O_WRONLY | O_CREAT | O_APPEND);
  std::ifstream lines(file);
  std::uintmax_t kept = 0;
  std::uintmax_t seen = 0;
  // A line that a kill tore has no line end. One that is damaged stays if good ones follow.
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    seen += line.size() + 1;
    try {
      if (parse_json(line)["step"].as_integer() > step) break;
      kept = seen;
    } catch (const Error&) {
      continue;
    }
  }
  fs::resize_file(file, kept);
  return kept;
}

void RunFolder::append(const Value& record) const { metrics_->write(to_json(record) + "\n"); }

}  // namespace trainyard::host
