#include "store/saver.hpp"
#include "store/mirror.hpp"

namespace trainyard::host {

Saver::Saver(const Plan& plan, const fs::path& path, const RunFolder* folder,
             const Staged<Checkpointer>& format, Weights& weights)
    : folder_(folder),
      checkpoints_(path),
      format_(format),
      keep_(plan.saving.keep),
      weights_(weights),
      group_(weights.mesh().all()) {
  if (plan.saves_shares() || Mirror::at(path) != nullptr)
    shares_.emplace(path, format, weights.mesh(), plan.run.timeout_seconds());
}

Saver::~Saver() {
  if (shares_) shares_->hurry();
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
  } catch (const TakenOver&) {
    throw;
  } catch (const std::exception& error) {
    if (!group_.is_first()) throw Error("saving step ", step, " failed: ", message_of(error));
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

void Saver::commit(const fs::path& draft, const Value& manifest) const {
  sync_path(folder_->path() / kMetricsFile);
  folder_->check_ours();
  checkpoints_.commit(draft, manifest);
  const Value& best = manifest["progress"]["best_step"];
  checkpoints_.prune(keep_, best.is_none() ? std::nullopt : std::optional(best.as_integer()));
  if (Mirror* mirror = Mirror::at(folder_->path())) mirror->push();
}

void Saver::save_shares(const Parts& parts, Value manifest) {
  const std::int64_t step = manifest["step"].as_integer();
  shares_->stage(parts, step);
  pending_ = std::async(std::launch::async, [this, step, parts, manifest = std::move(manifest)] {
    attempt(step, [&] {
      shares_->write();
      if (!group_.is_first()) return;
      const auto [draft, whole] = shares_->collect(parts, manifest);
      commit(draft, whole);
    });
  });
}

void Saver::save(const Parts& parts, Value manifest) {
  wait();
  const std::int64_t step = manifest["step"].as_integer();
  if (folder_ != nullptr) manifest.set("run", run_id(folder_->manifest()));
  if (shares_) return save_shares(parts, std::move(manifest));
  Value& files = manifest.set("parts", Value::table());
  for (const auto& entry : parts)
    files.set(entry.first, entry.first + format_.call(&Checkpointer::suffix));

  // Shards are gathered and written tensor by tensor instead, so that no rank holds a whole copy.
  Parts copies;
  if (weights_.is_divided()) {
    attempt(step, [&] { write(group_.is_first() ? checkpoints_.begin(step) : fs::path(), parts); });
  } else if (group_.is_first()) {
    copies = stage(parts);
  }
  if (!group_.is_first()) return;

  pending_ = std::async(std::launch::async,
                        [this, step, copies = std::move(copies), manifest = std::move(manifest)] {
                          attempt(step, [&] {
                            const fs::path draft = checkpoints_.begin(step);
                            write(draft, copies);
                            commit(draft, manifest);
                          });
                        });
}

}  // namespace trainyard::host
