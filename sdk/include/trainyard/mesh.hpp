// For jobs whose ranks form a mesh. Along its tensor axis, ranks see the same samples and each
// holds a part of a model's matrices. The parts in sdk/layers use all this, so a model rarely has
// to.
#pragma once

#include "trainyard/communicator.hpp"

namespace trainyard {

/// A communicator offers this through `query` to serve `run.mesh`. Training thread.
class TRAINYARD_API Subgroups {
 public:
  static constexpr const char* kInterface = "subgroups/1";
  virtual ~Subgroups();

  /// Every rank calls it. Those that give the same `number` get a communicator among themselves, in
  /// the order of their ranks. The host closes it before the one that it came from.
  virtual std::unique_ptr<Communicator> subgroup(int number) = 0;
};

/// Through Context::query, in the constructor of a model that has declared Spec::splits. It is null
/// if the axis has one rank. It outlives the model. Training thread.
class TRAINYARD_API TensorAxis {
 public:
  static constexpr const char* kInterface = "tensor-axis/1";
  virtual ~TensorAxis();

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// As those of a Communicator, but they have ended when they return.
  virtual void all_reduce(const at::Tensor& tensor) = 0;
  virtual void all_gather(const at::Tensor& rows) = 0;

  /// Leaves this rank its part of a whole parameter, before that is declared in a block. If the
  /// dimension joins several `sections`, such as queries, keys and values, it gets a part of each.
  /// All parts are equally large; where a section does not divide, the last ones end in zeros.
  virtual void split(const at::Tensor& parameter, int dimension,
                     const std::vector<std::int64_t>& sections) = 0;
  /// For a whole parameter of whose gradient each rank finds only a term.
  virtual void sum_gradient(const at::Tensor& parameter) = 0;
  /// The shape that a parameter has in files.
  virtual std::vector<std::int64_t> whole_shape(const at::Tensor& parameter) const = 0;
};

// With a null axis, these three return x.

/// For a tensor that all ranks have and compute their parts from. Its gradient is summed.
TRAINYARD_API at::Tensor enter_split(TensorAxis* axis, const at::Tensor& x);
/// The sum of every rank's x.
TRAINYARD_API at::Tensor leave_split(TensorAxis* axis, const at::Tensor& x);
/// Every rank's x, joined along the last dimension.
TRAINYARD_API at::Tensor gather_split(TensorAxis* axis, const at::Tensor& x);

/// On a mesh, several ranks may hold the same share of a parameter. Through Run::query, for a
/// callback that adds up figures of Run::trainable over the ranks.
class TRAINYARD_API SharedParameters {
 public:
  static constexpr const char* kInterface = "shared-parameters/1";
  virtual ~SharedParameters();

  /// Of the ranks that hold the same share of this parameter, it is true on exactly one.
  virtual bool counts_here(std::size_t parameter) const = 0;
};

/// A model offers this through `query`, so that `trainyard check --plan` counts its activations.
class TRAINYARD_API Footprint {
 public:
  static constexpr const char* kInterface = "footprint/1";
  virtual ~Footprint();

  /// One micro-batch on a GPU.
  struct Pass {
    double samples = 0;
    /// The length of a sample, for a model whose options do not fix it. It may read the data.
    std::function<double()> tokens;
    /// Of a number in matrix products: 2 or 4.
    double bytes = 4;
    bool recomputes = false;
  };
  /// On one rank.
  struct Bytes {
    /// From the forward pass to the backward pass.
    double kept = 0;
    /// The most that it needs beyond that at any moment.
    double passing = 0;
    /// The tensors that it sums along the tensor axis, in each of the two passes.
    double summed = 0;
  };
  virtual Bytes footprint(const Pass& pass) const = 0;
};

}  // namespace trainyard
