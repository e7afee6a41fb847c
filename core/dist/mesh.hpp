// The groups that a rank belongs to. Ranks are numbered along `tensor` first, since that axis needs
// the fastest links, then along `shard`, and last along `data`.
#pragma once

#include "dist/group.hpp"
#include "plan/mesh_shape.hpp"

namespace trainyard::host {

class Mesh {
 public:
  /// Collective. Unless it `shards`, the shape's axis `shard` is one more of `data`.
  explicit Mesh(Group& all, MeshShape shape = {}, bool shards = false);

  const MeshShape& shape() const { return shape_; }
  Group& all() const { return *all_; }
  /// Those among which the batch is cut. Its sums are the same on all ranks.
  Group& batch() const { return *batch_; }
  /// Those that hold the shares of one tensor.
  Group& shards() const { return *shards_; }
  /// Those that hold the same share, and see other samples.
  Group& replicas() const { return *replicas_; }
  /// Those that see the same samples.
  Group& tensor() const { return *tensor_; }

 private:
  MeshShape shape_;
  Group* all_;
  Group* batch_;
  Group* shards_;
  Group* replicas_;
  Group* tensor_;
};

}  // namespace trainyard::host
