// A run knows its inputs by their contents, so that it notices an edit and survives a move. The
// host tracks each file that a path option names. A stage that reads other files tracks them
// itself.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "trainyard/context.hpp"

namespace trainyard {

/// Sixteen hexadecimal digits that any edit of the file changes. A large file is hashed once, in
/// parallel, and the result is remembered by its size, times and inode. A store's file is known by
/// its size and version, so that it need not be read.
TRAINYARD_API std::string file_fingerprint(const std::filesystem::path& file);

struct Fingerprint {
  std::string contents;
  /// For a list of files, a digest of their sizes, times and inodes. Otherwise it is empty.
  std::string stamps;
};

/// The same for the contents of many files, in their order. A file that cannot be read counts as
/// empty. Their hashes are remembered under `key`, such as the path of their folder.
TRAINYARD_API Fingerprint files_fingerprint(const std::string& key,
                                            const std::vector<std::string>& files);

/// Tracks the files that `list` gives as one input of the stage. Call it in the constructor.
/// `name` is the option that leads to them. The host calls `list` later, from any thread, and only
/// if it needs to. `key` is as above, and `version` is any text that changes when the list does.
TRAINYARD_API void track_files(const Context& context, const std::string& name,
                               const std::string& key, const std::string& version,
                               std::function<std::vector<std::string>()> list);
/// The same for a list that is at hand.
TRAINYARD_API void track_files(const Context& context, const std::string& name,
                               const std::vector<std::filesystem::path>& files);
/// Tracks something whose fingerprint the stage has worked out, such as the Digest of a text.
TRAINYARD_API void track_data(const Context& context, const std::string& name,
                              const std::string& fingerprint);
/// The same for source code. A run that is under way goes on after a change of code, with a
/// warning, so that a crash can be mended.
TRAINYARD_API void track_code(const Context& context, const std::string& name,
                              const std::string& fingerprint);

/// The host's side of those functions, through Context::query. In a stage's constructor.
class TRAINYARD_API Inputs {
 public:
  static constexpr const char* kInterface = "inputs/1";
  virtual ~Inputs();

  struct Input {
    std::string name;
    bool is_code = false;
    std::function<Fingerprint()> fingerprint;
    /// What `fingerprint` last gave, if it is slow. A new run starts with this, and confirms it
    /// while it trains.
    Fingerprint remembered;
  };
  virtual void add(const std::string& stage, Input input) = 0;

  /// Changes with whatever changes the samples of a dataset that Context::dataset has opened: its
  /// files, options, split and transforms. Use it in the key of a cache.
  virtual std::string dataset_fingerprint(const std::string& name) = 0;
};

/// A dataset offers this through `query` if its samples have no field `place`. `trainyard replay`
/// shows what it says.
class TRAINYARD_API Places {
 public:
  static constexpr const char* kInterface = "places/1";
  virtual ~Places();

  /// Where the sample that Dataset::get gives for these arguments lies, as FILE or FILE:LINE if
  /// that is possible. Any thread.
  virtual std::string place(std::int64_t index, Random& random) const = 0;
};

/// Asks the dataset's Places, and otherwise reads the sample's `place`. Empty if it has neither.
TRAINYARD_API std::string place_of(const Dataset& dataset, std::int64_t index, Random random);

}  // namespace trainyard
