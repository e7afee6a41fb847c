#include "store/saver.hpp"

namespace trainyard::host {

Saver::Saver(const RunFolder* folder, const Staged<Checkpointer>& format, std::int64_t keep,
             Weights& weights, Group& group)
    : folder_(folder),
      checkpoints_(folder != nullptr ? folder->path() : fs::path()),
      format_(format),
      keep_(keep),
      weights_(weights),
      group_(group) {}

Saver::~Saver() {
  try {
    wait();
  } catch (const std::exception& error) {
    report_error("error: " + message_of(error));
  }
}

void Saver::wait() {
  if (pending_.valid()) pending_.get();
}

void Saver::poll() {
  if (pending_.valid() && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    pending_.get();
}

Parts Saver::stage(const Parts& parts) {
  Parts copies;
  std::size_t first = 0;
  for (const auto& [name, pieces] : parts) {
    for (std::size_t i = staging_.size() - first; i < pieces.size(); ++i)
      staging_.push_back(at::empty(pieces[i].shape(), pieces[i].local.scalar_type()));
    Pieces& part = copies[name];
    for_each_on_host(
        pieces.size(), [&](std::size_t i) { return weights_.whole(pieces[i]).detach(); },
        [&](std::size_t i, const at::Tensor& tensor) {
          part.push_back({pieces[i].name, staging_[first + i].copy_(tensor)});
        });
    first += pieces.size();
  }
  return copies;
}

void Saver::write(const fs::path& draft, const Parts& parts) {
  for (const auto& [name, pieces] : parts) {
    write_pieces(format_, draft / (name + format_.call(&Checkpointer::suffix)), pieces,
                 std::bind_front(&Weights::whole, &weights_), group_.is_first());
  }
}

void Saver::attempt(std::int64_t step, const std::function<void()>& body) const {
  try {
    if (folder_ != nullptr) folder_->check_ours();
    body();
  } catch (const std::exception& error) {
    if (!group_.is_first()) throw;
    folder_->check_ours();
    const std::string cause = message_of(error);
    try {
      checkpoints_.recover();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next start tries again.
    }
    throw Error(
        "saving step ", step, " failed: ", cause,
        "\n  earlier checkpoints are untouched; mend that, and go on with: trainyard resume ",
        shown(folder_->path()));
  }
}

void Saver::save(const Parts& parts, Value manifest) {
  wait();
  const std::int64_t step = manifest["step"].as_integer();
  if (folder_ != nullptr) manifest.set("run", run_id(folder_->manifest()));
  Value& files = manifest.set("parts", Value::table());
  for (const auto& entry : parts)
    files.set(entry.first, entry.first + format_.call(&Checkpointer::suffix));

  // Shards are gathered and written tensor by tensor instead, so that no rank holds a whole copy.
  Parts copies;
  if (weights_.sharding().parts > 1) {
    attempt(step, [&] { write(group_.is_first() ? checkpoints_.begin(step) : fs::path(), parts); });
  } else if (group_.is_first()) {
    copies = stage(parts);
  }
  if (!group_.is_first()) return;

  pending_ = std::async(std::launch::async, [this, step, copies = std::move(copies),
                                             manifest = std::move(manifest)] {
    attempt(step, [&] {
      const fs::path draft = checkpoints_.begin(step);
      write(draft, copies);
      sync_path(folder_->path() / kMetricsFile);
      folder_->check_ours();
      checkpoints_.commit(draft, manifest);
      const Value& best = manifest["progress"]["best_step"];
      checkpoints_.prune(keep_, best.is_none() ? std::nullopt : std::optional(best.as_integer()));
    });
  });
}

}  // namespace trainyard::host
