#include "store/tensor_files.hpp"
#include "registry/stores.hpp"

namespace trainyard::host {

TensorFile::TensorFile(fs::path path, std::unique_ptr<TensorReader> reader)
    : path_(std::move(path)), reader_(std::move(reader)) {
  for (const TensorInfo& info : guarded(shown(path_), [&] { return reader_->list(); }))
    tensors_[info.name] = info;
}

at::Tensor TensorFile::read(const std::string& name) {
  if (overlay_ && overlay_->tensors_.contains(name)) return overlay_->read(name);
  return guarded(shown(path_), [&] { return reader_->read(name); });
}

void TensorFile::read_parts(const std::string& name,
                            const std::function<void(std::int64_t, const at::Tensor&)>& visit) {
  if (overlay_ && overlay_->tensors_.contains(name)) return overlay_->read_parts(name, visit);
  auto* parts = reader_->as<PartReader>();
  const std::int64_t size = c10::multiply_integers(tensors_.at(name).shape);
  for (std::int64_t first = 0; first < size; first += kPartElements) {
    const at::Tensor part = guarded(shown(path_), [&] {
      return parts != nullptr ? parts->read_part(name, first, std::min(kPartElements, size - first))
                              : at::Tensor();
    });
    if (!part.defined()) return visit(0, read(name).flatten());
    visit(first, part);
  }
}

void TensorFile::fill(const std::string& name, const Piece& piece, Weights& weights,
                      Digest* digest) {
  const auto note = [digest](const at::Tensor& tensor) {
    if (digest != nullptr) digest->add(tensor.const_data_ptr(), tensor.nbytes());
  };
  if (Weights::takes_parts(piece)) {
    return read_parts(name, [&](std::int64_t first, const at::Tensor& elements) {
      note(elements);
      weights.assign_part(piece, first, elements);
    });
  }
  const at::Tensor tensor = read(name);
  note(tensor);
  if (tensor.sizes() == piece.shape()) return weights.assign(piece, tensor);
  const at::Tensor grown = weights.whole(piece).clone();
  grown.narrow(0, 0, tensor.size(0)).copy_(tensor);
  weights.assign(piece, grown);
}

void TensorFile::load_own(const Piece& piece, Weights& weights, bool partial) {
  const auto found = tensors_.find(piece.name);
  if (found == tensors_.end()) {
    if (partial) return;
    throw Error(shown(path_), " has no tensor ", piece.name,
                "; has a plugin changed since it was written?");
  }
  if (piece.shape() != found->second.shape) {
    throw Error(shown(path_), ": ", piece.name, " has the shape ",
                at::IntArrayRef(found->second.shape), ", but ", piece.shape(),
                " is needed; has a plugin changed since it was written?");
  }
  auto* parts = overlay_ ? nullptr : reader_->as<PartReader>();
  const auto read_part = [&](std::int64_t first, std::int64_t count) {
    return guarded(shown(path_), [&] { return parts->read_part(piece.name, first, count); });
  };
  if (parts == nullptr || !Weights::takes_parts(piece) || !read_part(0, 0).defined())
    return fill(piece.name, piece, weights);
  weights.assign_own(piece, read_part);
}

void TensorFile::load(const Pieces& pieces, Weights& weights, bool partial) {
  const auto* shares = dynamic_cast<const ShareReader*>(reader_.get());
  try {
    for (const Piece& piece : pieces) load_own(piece, weights, partial);
  } catch (const Error&) {
    if (shares == nullptr || shares->damage().empty()) throw;
  }
  if (shares == nullptr) return;
  const std::string damage = std::ranges::max(weights.mesh().all().gather(shares->damage()));
  if (!damage.empty()) throw DamagedShare(shares->folder(), damage);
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

std::unique_ptr<TensorReader> TensorFiles::open_reader(const fs::path& path) {
  const auto* found =
      find([&](const auto& format) { return format.call(&Checkpointer::can_open, path); });
  if (found == nullptr && is_stored(path)) return open_reader(local_copy(path));
  if (found == nullptr) {
    throw Error(shown(path), " is in no format that a checkpointer here reads (",
                join(stages_.registry().offered(Kind::checkpointer)),
                "); convert it, or add a plugin for it");
  }
  const Blame blame(found->culprit());
  return guarded(shown(path), [&] { return found->unguarded().open(path); });
}

TensorFile TensorFiles::open(const Checkpoint& checkpoint, const std::string& part) {
  if (!checkpoint.is_sharded()) return open(checkpoint.name_of(part));
  return {checkpoint.name_of(part),
          std::make_unique<ShareReader>(checkpoint, part,
                                        std::bind_front(&TensorFiles::open_reader, this))};
}

std::unique_ptr<TensorReader> TensorFiles::reader(const fs::path& path) {
  opened_.push_back(path);
  return open_reader(path);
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
    if (is_file(file)) digest.add(file_fingerprint(file));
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

std::optional<std::string> TensorFiles::read_beside(const fs::path& path, const std::string& name) {
  std::optional<std::string> text;
  find([&](const auto& format) {
    const auto* files = format.unguarded().template as<SideFiles>();
    if (files != nullptr) text = files->read_beside(path, name);
    return text.has_value();
  });
  return text;
}

std::optional<std::string> TensorFiles::base_of(const fs::path& path) {
  std::optional<std::string> base;
  find([&](const auto& format) {
    const auto* files = format.unguarded().template as<SideFiles>();
    if (files != nullptr) base = files->base_of(path);
    return base.has_value();
  });
  return base;
}

void write_pieces(const Staged<Checkpointer>& format, const fs::path& path, const Pieces& pieces,
                  const std::function<at::Tensor(const Piece&)>& whole, bool is_first,
                  std::optional<at::ScalarType> dtype) {
  std::vector<TensorInfo> layout;
  for (const Piece& piece : pieces) {
    const bool casts = dtype && piece.local.is_floating_point();
    layout.push_back({piece.name, casts ? *dtype : piece.local.scalar_type(), piece.shape().vec()});
  }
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
        guarded(where, [&] {
          const at::Tensor cast = tensor.to(layout[i].dtype);
          if (!cast.is_same(tensor) && (cast.isinf() != tensor.isinf()).any().item<bool>()) {
            throw Error(pieces[i].name, " reaches ", tensor.abs().max().item(), ", which ",
                        dtype_name(cast.scalar_type()), " cannot hold; use bfloat16 or float32");
          }
          writer->write(pieces[i].name, cast.contiguous());
        });
      });
  guarded(where, [&] { writer->close(); });
}

}  // namespace trainyard::host
