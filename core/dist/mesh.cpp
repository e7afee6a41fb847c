#include "dist/mesh.hpp"

namespace trainyard::host {

Mesh::Mesh(Group& all, MeshShape shape, bool shards) : shape_(shape), all_(&all) {
  const int rank = all.rank(), parts = shards ? shape.shard : 1;
  const int in_tensor = rank % shape.tensor, in_batch = rank / shape.tensor;
  // Without a mesh, a communicator need not form subgroups.
  batch_ = shape.tensor == 1 ? &all : &all.subgroup(in_tensor, all.size() / shape.tensor);
  tensor_ = &all.subgroup(in_batch, shape.tensor);
  if (shape.tensor > 1) batch_->echo_among(*tensor_);
  const auto within_batch = [&](int number, int size) {
    return size == batch_->size() ? batch_ : &all.subgroup(number * shape.tensor + in_tensor, size);
  };
  replicas_ = within_batch(in_batch % parts, batch_->size() / parts);
  shards_ = parts == 1 ? &all.subgroup(rank, 1) : within_batch(in_batch / parts, parts);
}

}  // namespace trainyard::host
