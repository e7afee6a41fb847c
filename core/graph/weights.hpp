// Every model's parameters and buffers: their names, this rank's shares, and named copies.
#pragma once

#include <deque>
#include <map>

#include "dist/group.hpp"
#include "graph/sharding.hpp"
#include "trainyard/callback.hpp"
#include "trainyard/nodes.hpp"

namespace trainyard::host {

/// What users call the weights that train, beside the names of weight sets.
inline constexpr const char* kLiveWeights = "live";

struct Parameter {
  std::string name;  // NODE.PARAMETER
  Names aliases;     // The other names of a tied weight.
  at::Tensor tensor;
  /// Flat. A view of `tensor`, unless that is transient.
  at::Tensor share;
  bool trains = true;
  /// `tensor` has memory only while its block runs.
  bool transient = false;
  int block = -1;
};

/// A tensor as this rank holds it.
struct Piece {
  std::string name;
  at::Tensor local;
  /// If set, `local` is a flat share of something that has this parameter's shape.
  const Parameter* layout = nullptr;

  at::IntArrayRef shape() const {
    return layout != nullptr ? layout->tensor.sizes() : local.sizes();
  }
};
using Pieces = std::vector<Piece>;

/// Functions marked "collective" must be called by every rank.
class Weights {
 public:
  Weights(Group& group, Shard mode, at::Device device);

  /// Takes over a block of the model that is being constructed.
  Block declare_block(const Tensors& tensors);
  /// Takes over the rest, once it is. `table` is the node's; `frozen_dtype` is for cast_frozen.
  void adopt(const std::string& node, const Staged<Model>& model, const Value& table,
             std::optional<at::ScalarType> frozen_dtype);

  const Sharding& sharding() const { return sharding_; }
  /// In the models' own order.
  const std::vector<Parameter*>& parameters() const { return named_; }
  std::vector<Parameter*> trainable() const;
  const std::vector<std::vector<Parameter*>>& blocks() const { return blocks_; }
  /// The buffers that training may change: those of models that are not wholly frozen.
  const Pieces& live_buffers() const { return live_buffers_; }
  /// Every parameter and buffer.
  Pieces pieces() const;

  /// Collective. The whole tensor, in its true shape; it may be a view of the piece.
  at::Tensor whole(const Piece& piece);
  /// Takes this rank's part of a whole tensor. Follow changes to parameters with `synchronize`.
  void assign(const Piece& piece, const at::Tensor& whole) const;

  /// Collective. Makes the parameters' tensors whole from every rank's share.
  void gather(const std::vector<Parameter*>& parameters);
  /// Frees transient parameters.
  static void release(const std::vector<Parameter*>& parameters);
  /// Collective. Follows an update of the shares.
  void spread_updates();
  /// Collective. Makes everything equal on all ranks.
  void synchronize();
  /// Collective. Gives all ranks the first one's buffers.
  void share_buffers();

  std::vector<WeightPair> add_set(const std::string& name);
  const std::map<std::string, Pieces>& sets() const { return sets_; }

  /// Collective. Runs `body` with a named set in place of the live weights; "" means those.
  void with_set(const std::string& name, const std::function<void()>& body);

 private:
  Parameter& add(const at::Tensor& tensor, bool transient);
  Pieces changing() const;
  void gather_resident(bool frozen_too);
  void exchange(const Pieces& copies);

  Group& group_;
  Sharding sharding_;
  at::Device device_;
  std::deque<Parameter> all_;
  std::map<const void*, Parameter*> by_tensor_;
  std::vector<Parameter*> named_;
  std::vector<std::vector<Parameter*>> blocks_;
  Pieces buffers_;
  Pieces live_buffers_;
  std::map<std::string, Pieces> sets_;
};

/// Remembers tensors' contents, to undo what a pass did to them.
class Snapshot {
 public:
  explicit Snapshot(const Pieces& pieces);
  void restore() const;
  /// `keep` is a bool scalar on the device.
  void restore_unless(const at::Tensor& keep);

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> saved_;
};

}  // namespace trainyard::host
