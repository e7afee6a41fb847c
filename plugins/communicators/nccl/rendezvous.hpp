// How NCCL's id gets from the first rank to the others.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::nccl {

class Rendezvous {
 public:
  /// Under torchrun, or wherever MASTER_ADDR and MASTER_PORT are set, it uses that store. Under
  /// srun without PMIx, Slurm's variables give the address. Otherwise it uses the plugin mpi.
  Rendezvous(Context& context, Placement placement);
  ~Rendezvous();

  /// Every rank calls it once, with equally many bytes, and gets those of rank 0.
  std::string share(const std::string& bytes);
  /// On every rank, when the job ends in good order.
  void close();

 private:
  struct Store;
  Placement placement_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Communicator> mpi_;
};

}  // namespace trainyard::nccl
