#include "store/run_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "store/mirror.hpp"
#include "trainyard/error.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {
namespace {

std::unique_ptr<File> take_lock(const fs::path& folder) {
  auto file = std::make_unique<File>(folder / kLockFile, O_RDWR | O_CREAT);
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
    if (failed) fs::copy_file(entry, to / entry.path().filename(), fs::copy_options::skip_existing);
  }
}

}  // namespace

fs::path branch_run(const fs::path& folder, const Checkpoint& checkpoint) {
  const std::string stem = fmt::format("{}-from-{}", folder.string(), checkpoint.step());
  fs::path branch = stem;
  for (int copy = 2; !fs::create_directory(branch); ++copy)
    branch = fmt::format("{}-{}", stem, copy);
  const Value& best = checkpoint.manifest["progress"]["best_step"];
  copy_history(folder, branch,
               {checkpoint.step(), best.is_none() ? checkpoint.step() : best.as_integer()});
  for (const char* name : {kPipelineFile, kManifest}) fs::copy_file(folder / name, branch / name);
  return branch;
}

void copy_history(const fs::path& from, const fs::path& to, const std::set<std::int64_t>& steps) {
  Mirror* mirror = Mirror::at(from);
  if (mirror != nullptr) mirror->fetch(from / kMediaFolder);
  for (const std::int64_t step : steps) {
    const fs::path source = Checkpoints(from).folder_of(step);
    if (mirror != nullptr) mirror->fetch(source);
    if (fs::exists(source)) link_files(source, Checkpoints(to).folder_of(step));
  }
  if (fs::exists(from / kMetricsFile))
    fs::copy_file(from / kMetricsFile, to / kMetricsFile, fs::copy_options::overwrite_existing);
  if (fs::exists(from / kMediaFolder)) link_files(from / kMediaFolder, to / kMediaFolder);
}

fs::path set_run_aside(const fs::path& folder) {
  const fs::path real = fs::canonical(folder);
  const std::unique_ptr<File> lock = take_lock(real);
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(aside); ++number)
    aside = fmt::format("{}-old-{}", real.string(), number);
  std::error_code failed;
  fs::rename(real, aside, failed);
  if (failed)
    throw Error("cannot rename ", shown(real), ": ", failed.message(), "; set another run.dir");
  if (fs::is_symlink(folder)) make_folder(real);
  return aside;
}

bool is_locked(const fs::path& folder) {
  if (access((folder / kLockFile).c_str(), R_OK) != 0) return false;
  const File file(folder / kLockFile, O_RDONLY);
  struct flock whole{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  return fcntl(file.descriptor(), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)), is_new_(!fs::exists(path_)) {
  make_folder(path_);
  lock_ = take_lock(path_);
  manifest_ = read_manifest(path_);
  for (const char* name : {kManifest, kPipelineFile, kMetricsFile, "checkpoints"}) {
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

RunFolder::~RunFolder() {
  if (!is_new_ || !manifest_.is_none() || !is_ours()) return;
  std::error_code ignored;
  fs::remove(path_ / kLockFile, ignored);
  fs::remove(path_, ignored);
}

// The lock is held open, so no other file can have its inode.
bool RunFolder::is_ours() const {
  struct stat held{};
  struct stat named{};
  return fstat(lock_->descriptor(), &held) == 0 && stat((path_ / kLockFile).c_str(), &named) == 0 &&
         held.st_ino == named.st_ino && held.st_dev == named.st_dev;
}

void RunFolder::check_ours() const {
  if (is_ours()) return;
  throw Error(shown(path_),
              " was removed, moved or replaced while this run was using it, so the run stops and "
              "writes nothing there; if it was moved, resume it under its new name");
}

void RunFolder::store(Value manifest, const std::string& pipeline_toml) {
  check_ours();
  manifest_ = std::move(manifest);
  manifest_.erase("format");
  manifest_.edit_entries().insert(manifest_.entries().begin(), {"format", kRunFormat});
  replace_file(path_ / kManifest, to_json(manifest_, 2) + "\n");
  replace_file(path_ / kPipelineFile, pipeline_toml);
  sync_path(path_);
}

void RunFolder::amend(const std::string& key, Value value) const {
  check_ours();
  Value manifest = manifest_;
  manifest.set(key, std::move(value));
  replace_file(path_ / kManifest, to_json(manifest, 2) + "\n");
}

void RunFolder::link_as(const std::string& name) const {
  if (Mirror::at(path_) != nullptr) return;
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
  check_ours();
  const fs::path file = path_ / kMetricsFile;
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

void RunFolder::append(const Value& record) const {
  check_ours();
  metrics_->write(to_json(record) + "\n");
}

}  // namespace trainyard::host
