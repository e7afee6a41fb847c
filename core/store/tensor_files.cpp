#include "store/tensor_files.hpp"

#include "trainyard/digest.hpp"

namespace trainyard::host {

TensorFile::TensorFile(fs::path path, const Staged<Checkpointer>& format) : path_(std::move(path)) {
  const Blame blame(format.culprit());
  guarded(shown(path_), [&] {
    reader_ = format.unguarded().open(path_);
    for (const TensorInfo& info : reader_->list()) tensors_[info.name] = info;
  });
}

at::Tensor TensorFile::read(const std::string& name) {
  if (overlay_ && overlay_->tensors_.contains(name)) return overlay_->read(name);
  return guarded(shown(path_), [&] { return reader_->read(name); });
}

void TensorFile::load(const Pieces& pieces, const Weights& weights, bool partial) {
  for (const Piece& piece : pieces) {
    const auto found = tensors_.find(piece.name);
    if (found == tensors_.end()) {
      if (partial) continue;
      throw Error(shown(path_), " has no tensor ", piece.name,
                  "; has a plugin changed since it was written?");
    }
    if (piece.shape() != found->second.shape) {
      throw Error(shown(path_), ": ", piece.name, " has the shape ",
                  at::IntArrayRef(found->second.shape), ", but ", piece.shape(),
                  " is needed; has a plugin changed since it was written?");
    }
    weights.assign(piece, read(piece.name));
  }
}

TensorFiles::TensorFiles(const Plan& plan, Stages& stages)
    : stages_(stages), untried_(stages.registry().offered(Kind::checkpointer)) {
  for (const auto& [name, table] : plan.stages(Kind::checkpointer)) {
    formats_.push_back(stages.create<Checkpointer>(table, "checkpointer." + name));
    has_own_ = true;
    if (!own()->call(&Checkpointer::suffix).empty()) continue;
    raise_fault(table["use"], own()->key(), table["use"].str() + " only reads files",
                "use one that writes; `weights` finds this one by itself");
  }
  stages.services().interfaces[TensorFormats::kInterface] = static_cast<TensorFormats*>(this);
}

const Staged<Checkpointer>* TensorFiles::find(
    const std::function<bool(const Staged<Checkpointer>&)>& fits) {
  for (std::size_t i = 0; i < formats_.size() || !untried_.empty(); ++i) {
    if (i == formats_.size()) {
      formats_.push_back(
          stages_.create<Checkpointer>(Value::table({{"use", untried_.back()}}), untried_.back()));
      untried_.pop_back();
    }
    if (fits(formats_[i])) return &formats_[i];
  }
  return nullptr;
}

const Staged<Checkpointer>& TensorFiles::format_of(const fs::path& path) {
  const auto* found =
      find([&](const auto& format) { return format.call(&Checkpointer::can_open, path); });
  if (found != nullptr) return *found;
  throw Error(shown(path), " is in no format that a checkpointer here reads (",
              join(stages_.registry().offered(Kind::checkpointer)),
              "); convert it, or add a plugin for it");
}

std::unique_ptr<TensorReader> TensorFiles::reader(const fs::path& path) {
  opened_.push_back(path);
  const Checkpointer& format = format_of(path).unguarded();
  return guarded(shown(path), [&] { return format.open(path); });
}

std::string TensorFiles::fingerprint(const fs::path& path) {
  opened_ = {path};
  open(path);
  // A checkpointer that reads a folder by itself has not said which of its files.
  if (opened_.size() == 1 && fs::is_directory(path)) {
    opened_.insert(opened_.end(), fs::recursive_directory_iterator(path), {});
    std::ranges::sort(opened_);
  }
  Digest digest;
  for (const fs::path& file : opened_) {
    if (fs::is_regular_file(file)) digest.add(file_fingerprint(file));
  }
  return digest.hex();
}

Value TensorFiles::config(const fs::path& path) {
  Value config;
  find([&](const auto& format) {
    config = guarded(shown(path), [&] { return format.unguarded().config(path); });
    return !config.is_none();
  });
  return config;
}

void write_pieces(const Staged<Checkpointer>& format, const fs::path& path, const Pieces& pieces,
                  const std::function<at::Tensor(const Piece&)>& whole, bool is_first) {
  std::vector<TensorInfo> layout;
  for (const Piece& piece : pieces)
    layout.push_back({piece.name, piece.local.scalar_type(), piece.shape().vec()});
  const std::string where = "cannot write " + shown(path);
  if (!is_first) {
    for (const Piece& piece : pieces) whole(piece);
    return;
  }
  const Blame blame(format.culprit());
  const auto writer = guarded(where, [&] { return format.unguarded().create(path, layout); });
  for_each_on_host(
      pieces.size(), [&](std::size_t i) { return whole(pieces[i]); },
      [&](std::size_t i, const at::Tensor& tensor) {
        guarded(where, [&] { writer->write(pieces[i].name, tensor.contiguous()); });
      });
  guarded(where, [&] { writer->close(); });
}

}  // namespace trainyard::host
