// A stand-in for NCCL, for ranks on one host. The data goes through shared memory while the call
// lasts, and the simulated device is told that the given stream does the work. Where NCCL would
// hang or mix up data because the ranks' calls differ, this fails with a message.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <random>
#include <thread>

#include "../memory.hpp"

namespace sim = trainyard::sim;

namespace {

constexpr int kMostRanks = 8;
constexpr std::size_t kSlotBytes = 1 << 20;

struct Shared {
  std::atomic<bool> ready;
  pthread_barrier_t barrier;
  std::array<std::array<char, 128>, kMostRanks> calls;
  alignas(64) std::array<std::array<char, kSlotBytes>, kMostRanks> slots;
};

thread_local std::string last_error;

template <class Body>
ncclResult_t reported(const Body& body) try {
  body();
  return ncclSuccess;
} catch (const std::exception& error) {
  last_error = error.what();
  return ncclInvalidUsage;
}

at::ScalarType type_of(ncclDataType_t type) {
  static const std::map<ncclDataType_t, at::ScalarType> types{
      {ncclUint8, at::kByte},       {ncclInt32, at::kInt},     {ncclInt64, at::kLong},
      {ncclFloat16, at::kHalf},     {ncclFloat32, at::kFloat}, {ncclFloat64, at::kDouble},
      {ncclBfloat16, at::kBFloat16}};
  return types.at(type);
}

}  // namespace

struct ncclComm {
  Shared* shared;
  int rank;
  int size;
  at::Device device;

  void meet() const { pthread_barrier_wait(&shared->barrier); }

  std::vector<std::string> exchange(const std::string& text) const {
    std::snprintf(shared->calls[rank].data(), shared->calls[rank].size(), "%s", text.c_str());
    meet();
    std::vector<std::string> texts;
    for (int other = 0; other < size; ++other) texts.emplace_back(shared->calls[other].data());
    meet();
    return texts;
  }

  void agree_on(const std::string& call) const {
    const std::vector<std::string> calls = exchange(call);
    for (int other = 1; other < size; ++other) {
      if (calls[other] == calls[0]) continue;
      throw std::runtime_error(c10::str("collectives do not match: rank 0 calls ", calls[0],
                                        ", but rank ", other, " calls ", calls[other]));
    }
  }

  // Every rank's `own`, as [ranks, elements].
  at::Tensor gather(const at::Tensor& own) const {
    at::Tensor all = at::empty({size, own.numel()}, own.options());
    for (std::size_t at = 0; at < own.nbytes(); at += kSlotBytes) {
      const std::size_t bytes = std::min(kSlotBytes, own.nbytes() - at);
      std::memcpy(shared->slots[rank].data(), static_cast<char*>(own.data_ptr()) + at, bytes);
      meet();
      for (int other = 0; other < size; ++other)
        std::memcpy(static_cast<char*>(all[other].data_ptr()) + at, shared->slots[other].data(),
                    bytes);
      meet();
    }
    return all;
  }

  // `combine` turns what all ranks sent into what this one receives.
  template <class Combine>
  ncclResult_t run(const std::string& name, const void* from, std::size_t sent, void* to,
                   std::size_t received, ncclDataType_t type, cudaStream_t handle,
                   const Combine& combine) const {
    return reported([&] {
      const at::ScalarType dtype = type_of(type);
      agree_on(c10::str(name, " of ", sent, " x ", dtype));
      const sim::Moment moment = sim::enqueue(sim::stream_of(handle));
      if (moment.stream.device() != device)
        throw std::runtime_error(c10::str("the stream is not on this rank's ", device));
      const auto use = [&](const void* address, std::size_t count, sim::Access access) {
        sim::touch(address, count * c10::elementSize(dtype), access, moment, name);
        return at::from_blob(sim::host_address(address), static_cast<std::int64_t>(count), dtype);
      };
      const at::Tensor result = combine(gather(use(from, sent, sim::Access::read)));
      use(to, received, sim::Access::write).copy_(result);
      const auto bytes = static_cast<std::int64_t>(std::max(sent, received) * result.itemsize());
      sim::note_kernel(name + " bytes", bytes);
      // As in a ring, where a sum goes round twice.
      sim::note_kernel("bytes sent", bytes * (name == "all_reduce" ? 2 : 1) * (size - 1) / size);
    });
  }
};

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::snprintf(id->internal, sizeof id->internal, "/trainyard-sim-%d-%u", getpid(),
                std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return reported([&] {
    if (size > kMostRanks) throw std::runtime_error("the stand-in for NCCL takes up to 8 ranks");
    const int file = shm_open(id.internal, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof(Shared)) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot share memory");
    auto* shared = static_cast<Shared*>(
        mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    if (rank == 0) {
      pthread_barrierattr_t attributes;
      pthread_barrierattr_init(&attributes);
      pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
      pthread_barrier_init(&shared->barrier, &attributes, size);
      shared->ready = true;
    }
    while (!shared->ready) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    *comm = new ncclComm{shared, rank, size, at::empty(0, at::kCUDA).device()};
    const char* node = std::getenv("SLURMD_NODENAME");  // Each of a test's nodes has its own GPUs.
    const std::vector<std::string> devices =
        (*comm)->exchange((*comm)->device.str() + (node != nullptr ? node : ""));
    shm_unlink(id.internal);
    if (std::set(devices.begin(), devices.end()).size() < devices.size())
      throw std::runtime_error("Duplicate GPU detected: two ranks are on the same device");
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int /*key*/, ncclComm_t* some,
                           ncclConfig_t* /*config*/) {
  ncclUniqueId id{};
  ncclGetUniqueId(&id);
  std::vector<std::string> colors;
  const ncclResult_t met = reported([&] {
    comm->agree_on("ncclCommSplit");
    colors = comm->exchange(std::to_string(color));
    const auto first = std::ranges::find(colors, colors[comm->rank]) - colors.begin();
    std::snprintf(id.internal, sizeof id.internal, "%s",
                  comm->exchange(id.internal)[first].c_str());
  });
  if (met != ncclSuccess) return met;
  const auto alike = [&](int end) {
    return static_cast<int>(std::count(colors.begin(), colors.begin() + end, colors[comm->rank]));
  };
  return ncclCommInitRank(some, alike(comm->size), id, alike(comm->rank));
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  *count = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const std::unique_ptr<ncclComm> owned(comm);
  return reported([&] { comm->agree_on("ncclCommDestroy"); });
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  if (reduction != ncclSum) return ncclInvalidArgument;
  return comm->run("all_reduce", from, count, to, count, type, stream,
                   [](const at::Tensor& all) { return all.sum(0, false, all.scalar_type()); });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  if (reduction != ncclSum) return ncclInvalidArgument;
  return comm->run("reduce_scatter", from, count * comm->size, to, count, type, stream,
                   [&](const at::Tensor& all) {
                     return all.tensor_split(comm->size, 1)[comm->rank].sum(0, false,
                                                                            all.scalar_type());
                   });
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return comm->run("all_gather", from, count, to, count * comm->size, type, stream,
                   [](const at::Tensor& all) { return all.flatten(); });
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return comm->run(c10::str("broadcast from rank ", root), from, count, to, count, type, stream,
                   [&](const at::Tensor& all) { return all[root]; });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* state) {
  *state = ncclSuccess;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidArgument ? "invalid argument" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }
