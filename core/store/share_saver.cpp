#include "store/share_saver.hpp"

#include <thread>

#include "registry/store_cache.hpp"
#include "registry/stores.hpp"
#include "store/mirror.hpp"
#include "system/clock.hpp"
#include "trainyard/files.hpp"

namespace trainyard::host {
namespace {

constexpr double kSecondsInAHurry = 10;
constexpr std::size_t kRequestsAtOnce = 32;

std::string receipt_name(const std::string& token) { return "receipt" + token + "-"; }

}  // namespace

ShareSaver::ShareSaver(const fs::path& run_folder, const Staged<Checkpointer>& format,
                       const Mesh& mesh, double timeout_seconds)
    : checkpoints_(run_folder),
      format_(format),
      mesh_(mesh),
      timeout_seconds_(timeout_seconds),
      is_stored_(Mirror::at(run_folder) != nullptr) {}

void ShareSaver::stage(const Parts& parts, std::int64_t step) {
  const Writers writers = Writers::of(mesh_);
  const std::int64_t number = writer_number(mesh_);
  Downloads downloads;
  copies_.clear();
  for (std::size_t used = 0; const auto& [part, pieces] : parts) {
    for (const Piece& piece : pieces) {
      const SharedTensor::Stretch stretch = SharedTensor(piece, writers).in_file(number);
      if (stretch.count == 0) continue;
      at::Tensor own = piece.local.detach();
      if (piece.layout != nullptr) own = own.narrow(0, stretch.in_share, stretch.count);
      if (!own.is_cpu()) {
        copies_[part].push_back({piece.name, downloads.add(own).view({-1})});
        continue;
      }
      if (used == staging_.size()) staging_.push_back(at::empty(own.sizes(), own.scalar_type()));
      copies_[part].push_back({piece.name, staging_[used++].copy_(own).view({-1})});
    }
  }
  downloads.wait();

  // No rank begins to write before the first has committed the save before, and cleared up.
  token_ = mesh_.all().gather("." + random_word()).front();
  draft_ = checkpoints_.draft_of(step, token_);
  address_ = true_name(checkpoints_.folder_of(step));
}

// In a store nothing is renamed, so the token keeps a save from overwriting a committed one.
std::string ShareSaver::file_name(const std::string& part, std::int64_t number) const {
  return fmt::format("{}-{:05}{}{}", part, number, is_stored_ ? token_ : "",
                     format_.call(&Checkpointer::suffix));
}

void ShareSaver::hand_in(const std::string& name) const {
  if (!is_stored_) return;
  direct_store(address_).write(address_ + "/" + name, draft_ / name);
  fs::remove(draft_ / name);
}

Value ShareSaver::write_part(const std::string& part, Pieces pieces) const {
  std::ranges::sort(pieces, {}, &Piece::name);
  std::vector<std::int64_t> sums;
  for (const Piece& piece : pieces) {
    for (const at::Tensor& block : piece.local.split(kBlockElements))
      sums.push_back(checksum_of(block));
  }
  pieces.push_back({kChecksums, at::tensor(sums)});
  const fs::path file = draft_ / file_name(part, writer_number(mesh_));
  write_pieces(format_, file, pieces, [](const Piece& piece) { return piece.local; }, true);
  if (!is_stored_) sync_path(file);
  Value entry = Value::table({{"bytes", fs::file_size(file)},
                              {"xxh3", digest_file(file)},
                              {"blocks", std::to_string(checksum_of(pieces.back().local))}});
  hand_in(file.filename());
  return entry;
}

void ShareSaver::write() const {
  const std::string receipt = receipt_name(token_) + std::to_string(writer_number(mesh_));
  const auto leave = [&](const Value& contents) {
    replace_file(draft_ / receipt, to_json(contents));
    hand_in(receipt);
  };
  if (is_stored_) make_folder(draft_);
  std::error_code made_by_another;  // The run folder is not made: if that is gone, it must stay so.
  for (const fs::path& folder : {draft_.parent_path(), draft_})
    fs::create_directory(folder, made_by_another);
  Value files = Value::table();
  try {
    for (const auto& [part, pieces] : copies_) files.set(part, write_part(part, pieces));
  } catch (const std::exception& error) {
    try {
      if (!is_stored_) leave(fmt::format("rank {}: {}", mesh_.all().rank(), message_of(error)));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first rank times out.
    }
    throw;
  }
  leave(files);
  if (is_stored_ && !mesh_.all().is_first()) fs::remove(draft_);
}

std::vector<Value> ShareSaver::receipts() const {
  const std::string prefix = receipt_name(token_);
  std::vector<Value> found(Writers::of(mesh_).count());
  Stopwatch idle, hurried;
  for (std::chrono::milliseconds pause(2);;
       pause = std::min(2 * pause, std::chrono::milliseconds(is_stored_ ? 1000 : 100))) {
    std::vector<fs::path> files;
    if (is_stored_) {
      for (const StoredFile& file : direct_store(address_).list(address_))
        files.emplace_back(file.address);
    } else {
      files = {fs::directory_iterator(draft_), {}};
    }
    const auto number_of = [&](const fs::path& file) {
      return std::stoul(file.filename().string().substr(prefix.size()));
    };
    std::erase_if(files, [&](const fs::path& file) {
      return !file.filename().string().starts_with(prefix) || file.extension() == ".partial" ||
             !found.at(number_of(file)).is_none();
    });
    const auto read = [&](std::size_t i) {
      const Value& receipt = found[number_of(files[i])] =
          parse_json(is_stored_ ? read_stored(direct_store(address_), files[i]).value_or("")
                                : read_bytes(files[i], kMaxManifestBytes));
      if (receipt.is_text()) throw Error(receipt.as_text());
      if (!is_stored_) fs::remove(files[i]);
    };
    in_parallel(files.size(), read, is_stored_ ? kRequestsAtOnce : 1);
    const auto missing = std::ranges::count_if(found, &Value::is_none);
    if (missing == 0) return found;
    if (!files.empty()) idle.lap();
    if (!is_hurried_) hurried.lap();
    if (idle.seconds() > timeout_seconds_ || hurried.seconds() > kSecondsInAHurry) {
      throw Error(std::to_string(missing), " of ", found.size(),
                  " ranks have not written their shares",
                  is_hurried_ ? "" : " within run.timeout; every rank must see the run folder");
    }
    std::this_thread::sleep_for(pause);
  }
}

std::pair<fs::path, Value> ShareSaver::collect(const Parts& parts, Value manifest) const {
  const std::vector<Value> all = receipts();
  const Writers writers = Writers::of(mesh_);
  Value::Table names, tensors, files;
  for (const auto& [part, pieces] : parts) {
    Value::List own;
    for (const Value& receipt : all) {
      const std::string name = receipt[part].is_none() ? "" : file_name(part, std::ssize(own));
      own.emplace_back(name);
      if (!name.empty()) files.emplace_back(name, receipt[part]);
    }
    names.emplace_back(part, Value::list(own));
    Value::Table entries;
    for (const Piece& piece : pieces)
      entries.emplace_back(piece.name, SharedTensor(piece, writers).save());
    tensors.emplace_back(part, Value::table(entries));
  }
  manifest.set("writers", writers.save());
  manifest.set("parts", Value::table(names));
  manifest.set("tensors", Value::table(tensors));
  manifest.set("files", Value::table(files));
  return {draft_, manifest};
}

}  // namespace trainyard::host
