// Saves checkpoints: a copy on the training thread, and the rest in the background.
#pragma once

#include <future>

#include "store/run_folder.hpp"
#include "store/tensor_files.hpp"

namespace trainyard::host {

/// By the name of the file that each goes to, less its suffix.
using Parts = std::map<std::string, Pieces>;

class Saver {
 public:
  /// `folder` is null on all ranks but the first.
  Saver(const RunFolder* folder, const Staged<Checkpointer>& format, std::int64_t keep,
        Weights& weights, Group& group);
  /// Lets a save that is under way finish.
  ~Saver();

  /// Collective. First waits for the save before it.
  void save(const Parts& parts, Value manifest);
  /// Throws if a background save has failed.
  void poll();
  /// The same, once it has ended.
  void wait();

 private:
  Parts stage(const Parts& parts);
  void write(const fs::path& draft, const Parts& parts);
  void attempt(std::int64_t step, const std::function<void()>& body) const;

  const RunFolder* folder_;
  Checkpoints checkpoints_;
  const Staged<Checkpointer>& format_;
  std::int64_t keep_;
  Weights& weights_;
  Group& group_;
  Tensors staging_;  // Kept, since fresh memory would double the time of a copy.
  std::future<void> pending_;
};

}  // namespace trainyard::host
