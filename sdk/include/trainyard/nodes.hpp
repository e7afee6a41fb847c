// The kinds that make up the graph. Only the training thread calls them.
#pragma once

#include <string>

#include "trainyard/stage.hpp"
#include "trainyard/value.hpp"

namespace trainyard {

/// Maps input ports to output ports. It need not have parameters. Its constructor runs with
/// LibTorch's generator seeded by `run.seed` and the node's name.
class TRAINYARD_API Model : public Stage {
 public:
  static constexpr Kind kKind = Kind::model;

  virtual Fields forward(const Fields& in) = 0;

  /// Under PyTorch's names. Asked once; the host changes their contents, never their identity.
  virtual NamedTensors weights();
  /// The same for what is saved but not trained, such as running statistics.
  virtual NamedTensors statistics();
  /// Frozen parameters have `requires_grad` off by the first call.
  virtual void set_training(bool training);
  /// A method declared with Spec::method.
  virtual Fields call(const std::string& method, const Fields& in);
};

/// A model offers this through `query`, if another library loads it from a folder.
class TRAINYARD_API Publishable {
 public:
  static constexpr const char* kInterface = "publishable/1";
  virtual ~Publishable();

  /// What `export` writes in place of its weights and statistics; with adapters merged, say.
  virtual NamedTensors published_tensors() = 0;
  /// The other files of that folder: names and contents.
  virtual std::vector<std::pair<std::string, std::string>> published_files() = 0;
};

/// A model with adapters, such as LoRA's, offers this through `query`. A node with
/// `host.weight_set = "base"` then runs it without them.
class TRAINYARD_API Adapters {
 public:
  static constexpr const char* kInterface = "adapters/1";
  virtual ~Adapters();

  virtual void use_adapters(bool use) = 0;
};

/// A sum and the number of things summed. The host adds up both over micro-batches and ranks
/// before it divides, so the layout of a job does not change the result.
struct TRAINYARD_API Terms {
  Terms(at::Tensor sum, at::Tensor count);
  Terms(at::Tensor sum, std::int64_t count);

  at::Tensor sum;
  at::Tensor count;  // A scalar.
};
using LossTerms = Terms;

class TRAINYARD_API Loss : public Stage {
 public:
  static constexpr Kind kKind = Kind::loss;

  /// `sum` is a scalar.
  virtual LossTerms forward(const Fields& in) = 0;
};

class TRAINYARD_API Metric : public Stage {
 public:
  static constexpr Kind kKind = Kind::metric;

  /// `sum` may have any size that stays the same, such as that of a confusion matrix.
  virtual Terms forward(const Fields& in) = 0;
  /// The figure to log, from the totals (flat float64; `count` is positive). By default the mean.
  virtual double finish(const at::Tensor& sum, double count) const;
  /// A table of further numbers or matrices (see Logger::log), logged as DATASET/METRIC/KEY. By
  /// default none.
  virtual Value details(const at::Tensor& sum, double count) const;
};

}  // namespace trainyard
