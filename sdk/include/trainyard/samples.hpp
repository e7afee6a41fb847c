// What datasets and the host tell each other, besides the samples themselves.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "trainyard/context.hpp"
#include "trainyard/paged.hpp"

namespace trainyard {

/// What the command will do with the samples. Through Context::query, in a dataset's constructor.
class TRAINYARD_API DataUse {
 public:
  static constexpr const char* kInterface = "data-use/1";
  virtual ~DataUse();

  /// False only if no stage can ask for a field of this name. Any thread.
  virtual bool reads(std::string_view field) const = 0;
  /// Whether the dataset holds new data for `trainyard predict`. Then it needs no labels, and it
  /// must leave out no sample.
  virtual bool is_new_data() const = 0;
};

/// DataUse::is_new_data, or false if there is no host to ask.
TRAINYARD_API bool holds_new_data(Context& context);

/// One for each sample.
using SampleKeys = PagedVector<std::uint64_t>;

/// A dataset may offer this through `query` to take part in its own split. Training thread.
class TRAINYARD_API Splittable {
 public:
  static constexpr const char* kInterface = "splittable/1";
  virtual ~Splittable();

  /// A number for each sample, which is equal where the values of this field are. For the field ""
  /// it identifies the sample, and does not change when other samples are added. For a `label` that
  /// is a class, it is that class's number. The default is an empty list, and the samples are then
  /// read to find out.
  virtual SampleKeys keys(const std::string& field) const;
  /// Whether its files hold only the training or the validation part already, so that the host
  /// does not apply `split`.
  virtual bool is_part() const;
  /// Tells a training set which of its samples will train, in ascending order, so that it can take
  /// statistics from those alone. It comes before Dataset::info and Dataset::get.
  virtual void fit(std::span<const std::int64_t> samples);
};

/// Splittable::keys, or else the same from reading every sample. All samples that cannot be read
/// share one key.
TRAINYARD_API SampleKeys keys_of(const Dataset& dataset, const std::string& field);
/// The key of a text.
TRAINYARD_API std::uint64_t key_of(std::string_view text);

/// A training set offers this through `query` to say itself which sample stands at which position
/// of the run. It can then have no `split` and no `limit`, and no other dataset can draw on it.
class TRAINYARD_API OwnOrder {
 public:
  static constexpr const char* kInterface = "own-order/1";
  virtual ~OwnOrder();

  /// From a position to an index. The result must depend on the position alone. Training thread.
  using Order = std::function<std::int64_t(std::int64_t)>;
  struct Means {
    /// Endless passes over a dataset that it draws on, each shuffled as its own `shuffle` says.
    /// Different numbers give different orders.
    std::function<Order(const Dataset&, std::uint64_t number)> passes_over;
    /// How many samples the first so many steps take.
    std::function<std::int64_t(std::int64_t)> position_after;
    Random key;
  };
  virtual Order order(const Means& means) const = 0;
};

/// The datasets that Context::dataset gives offer this through `query`.
class TRAINYARD_API Tolerance {
 public:
  static constexpr const char* kInterface = "tolerance/1";
  virtual ~Tolerance();

  /// For a stage that reads the whole dataset by itself, and not through the loader.
  virtual std::int64_t max_bad_samples() const = 0;
};

/// A dataset may offer this through `query`, so that `trainyard predict` can write the user's own
/// columns beside the predictions.
class TRAINYARD_API OwnColumns {
 public:
  static constexpr const char* kInterface = "own-columns/1";
  virtual ~OwnColumns();

  /// A table of the sample's cells, as its file has them. Training thread.
  virtual Value own_columns(std::int64_t index) const = 0;
};

}  // namespace trainyard
