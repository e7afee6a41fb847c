// The kinds that make batches. Loader workers call them at the same time, so they are const, and
// what they return depends on their arguments alone.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "trainyard/random.hpp"
#include "trainyard/stage.hpp"
#include "trainyard/value.hpp"

namespace trainyard {

class TRAINYARD_API Dataset : public Stage {
 public:
  static constexpr Kind kKind = Kind::dataset;

  /// Any thread.
  virtual std::int64_t size() const = 0;
  /// One sample. Throw to mark it bad, naming its file. A text field `place`, such as FILE:LINE,
  /// goes into the errors of its transforms. Loader workers.
  virtual Fields get(std::int64_t index, Random& random) const = 0;

  /// Facts for `${dataset.NAME.info.KEY}`. The host adds `size`, and keeps the training set's with
  /// the run. A list of texts among them, such as `class_names`, may not change when the run
  /// resumes. Training thread.
  virtual Value info() const;
  /// Changes when the samples do, and not when they move. It is compared beside the files that
  /// inputs.hpp tracks, so a dataset that reads only those needs none. Training thread.
  virtual std::string fingerprint() const;
  /// The sizes of the runs of samples that are cheap to read together (shards, row groups), for
  /// `shuffle = "blocks"`. Training thread.
  virtual std::vector<std::int64_t> shuffle_blocks() const;
};

class TRAINYARD_API Transform : public Stage {
 public:
  static constexpr Kind kKind = Kind::transform;

  /// From input ports to output ports; the sample's other fields pass by. Loader workers.
  virtual Fields apply(const Fields& in, Random& random) const = 0;
};

/// See Promise::reads_other_fields.
inline constexpr const char* kOtherFields = "*";

/// A transform offers this through `query` to tell `trainyard check --data` about its samples.
class TRAINYARD_API SampleReview {
 public:
  static constexpr const char* kInterface = "sample-review/1";
  virtual ~SampleReview();

  /// Comes before the samples are read.
  virtual void begin_review() = 0;
  /// Lines for the user about the samples since then, or none.
  virtual std::string review() const = 0;
};

/// A transform of `image` that only moves pixels, such as a crop or a flip, offers this through
/// `query`, so that a mask can follow its image.
class TRAINYARD_API MovesPixels {
 public:
  static constexpr const char* kInterface = "moves-pixels/1";
  virtual ~MovesPixels();

  /// A transform that makes the same moves from the same draws. It never blends two values, and
  /// pads with `fill`.
  virtual std::unique_ptr<Transform> for_masks(double fill) const = 0;
};

class TRAINYARD_API Collator : public Stage {
 public:
  static constexpr Kind kKind = Kind::collator;

  /// Joins one or more samples, whose images are decoded, into a micro-batch. Loader workers.
  virtual Fields collate(const std::vector<Fields>& samples, Random& random) const = 0;
};

}  // namespace trainyard
