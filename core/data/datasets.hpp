// A pipeline's datasets, opened when they are first needed.
#pragma once

#include "data/bytes.hpp"
#include "data/exclusions.hpp"
#include "data/order.hpp"
#include "plan/planner.hpp"
#include "registry/stages.hpp"
#include "trainyard/data.hpp"
#include "trainyard/services.hpp"

namespace trainyard::host {

/// Loader workers call it. If it throws, the sample is bad.
using Inspector = std::function<void(const Fields&)>;

/// A dataset as the pipeline describes it: split, limited and transformed.
class DatasetView final : public Dataset, public Places {
 public:
  /// A `split` that is one number takes from the front for training and else from the back.
  DatasetView(const std::string& name, const Value& table, bool trains, Stages& stages);
  /// Apart from the constructor, since their options may need this dataset's facts.
  /// False if it had them already.
  bool add_transforms(const Value& table, Stages& stages);

  std::int64_t size() const override { return size_; }
  Fields get(std::int64_t index, Random& random) const override {
    return get(index, random, false);
  }
  Value info() const override;
  std::string fingerprint() const override;
  std::vector<std::int64_t> shuffle_blocks() const override;
  void* query(std::string_view name) override;
  /// Empty if the dataset does not say, or the sample cannot be read.
  std::string place(std::int64_t index, Random& random) const override;

  void exclude(Exclusions exclusions) { exclusions_ = std::move(exclusions); }
  bool leaves_out(std::int64_t index, const Random& random) const {
    return exclusions_.cover(*this, index, random);
  }

  /// `get`, with every image that no transform took decoded. If it `keeps_bytes`, it leaves out a
  /// last transform that only maps bytes, and `settle_bytes` must follow.
  Fields get_decoded(std::int64_t index, Random& random, bool keeps_bytes = false) const;
  ByteField settle_bytes(std::vector<Fields>& samples) const {
    return bytes_ ? bytes_->settle(samples) : ByteField();
  }
  Fields collate(const std::vector<Fields>& samples, Random random) const;
  void inspect_with(Inspector inspect) { inspect_ = std::move(inspect); }
  void add_reviews(std::vector<SampleReview*>& reviews) const;
  const std::string& key() const { return source_.key(); }
  const DatasetKeys& keys() const { return keys_; }
  SampleOrder training_order(std::int64_t seed) const;

 private:
  struct Step {
    std::string name;
    Staged<Transform> transform;
    TransformPorts ports;
  };

  Fields get(std::int64_t index, Random& random, bool keeps_bytes) const;

  Staged<Dataset> source_;
  DatasetKeys keys_;
  std::vector<Step> steps_;
  Staged<Collator> collator_;
  std::optional<ByteMapping> bytes_;
  Exclusions exclusions_;
  Inspector inspect_;
  Random split_key_;
  std::int64_t source_size_ = 0;
  std::int64_t first_ = 0;
  std::int64_t size_ = 0;
};

class Datasets final : public TrainingSet {
 public:
  /// `stored_facts` are those of the training set when a stored run was trained, or none. If
  /// training goes on, only the training set is shown them, and the others follow it.
  Datasets(Plan draft, Stages& stages, Value stored_facts = {},
           Purpose purpose = Purpose::evaluate);

  Value info() override;
  /// Shows every sample to `inspect` before its transforms, in the datasets that are open.
  void inspect_with(const Inspector& inspect);
  /// Those that the transforms of the open datasets offer.
  std::vector<SampleReview*> reviews() const;

  const DatasetView& open(const std::string& name);
  /// Opens what the draft is waiting for, and plans again until nothing is missing.
  Plan complete(Planner& planner);

 private:
  DatasetView& open_source(const std::string& name);
  /// The datasets that it draws on directly.
  Names sources_of(const std::string& name) const;
  std::string fingerprint_of_samples(const std::string& name);
  bool is_ready(const std::string& name, bool whole, std::set<std::string>& seen) const;

  Plan plan_;  // The latest draft, until `complete` has returned.
  Stages& stages_;
  std::map<std::string, std::unique_ptr<DatasetView>> views_;
  Names opening_;
  Value stored_facts_;
  Purpose purpose_;
};

}  // namespace trainyard::host
