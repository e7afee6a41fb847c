// MPI moves data only inside MPI calls, so a non-blocking collective would stand still during the
// backward pass. Here a thread of its own makes every call, blocking, in the order of the requests.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <condition_variable>
#include <future>
#include <thread>
#include <trainyard/trainyard.hpp>

namespace trainyard {
namespace {

constexpr std::int64_t kMostPerCall = 1 << 30;  // MPI counts in ints.

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(text.data());
}

MPI_Datatype type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return MPI_FLOAT;
    case at::kDouble:
      return MPI_DOUBLE;
    case at::kLong:
      return MPI_INT64_T;
    case at::kInt:
      return MPI_INT32_T;
    default:
      throw Error("cannot sum ", dtype_name(tensor.scalar_type()), " over ranks; use float32");
  }
}

// Calls `call(data, count)` on pieces of `count` elements of `width` bytes each.
template <class Call>
void in_pieces(void* data, std::int64_t count, std::int64_t width, const Call& call) {
  for (std::int64_t done = 0; done < count; done += kMostPerCall) {
    check(call(static_cast<char*>(data) + done * width,
               static_cast<int>(std::min(kMostPerCall, count - done))));
  }
}

void sum_everywhere(const at::Tensor& tensor) {
  in_pieces(tensor.data_ptr(), tensor.numel(), tensor.element_size(), [&](void* data, int count) {
    return MPI_Allreduce(MPI_IN_PLACE, data, count, type_of(tensor), MPI_SUM, MPI_COMM_WORLD);
  });
}

void send_from(int root, void* data, std::int64_t bytes) {
  in_pieces(data, bytes, 1, [&](void* piece, int count) {
    return MPI_Bcast(piece, count, MPI_BYTE, root, MPI_COMM_WORLD);
  });
}

class Request final : public Work {
 public:
  explicit Request(std::future<void> done) : done_(std::move(done)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    if (done_.wait_for(timeout) != std::future_status::ready) return false;
    done_.get();
    return true;
  }

 private:
  std::shared_future<void> done_;
};

class Mpi final : public Communicator {
 public:
  struct Options {};

  static void describe(Spec<Options>& spec) {
    spec.doc("Collectives on CPU tensors, through Open MPI.");
  }

  Mpi(Options /*options*/, Context& context) : placement_(*context.as<Placement>()) {
    if (placement_.launcher == "torchrun" && placement_.size > 1) {
      throw OptionError(
          "use", "torchrun cannot connect ranks on CPUs; start them with `trainyard run --ranks ",
          placement_.size, "`, mpirun or srun");
    }
    // This thread shares its cores with the ones that compute.
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
    if (placement_.size == 1) {
      setenv("OMPI_MCA_pml", "ob1", 0);
      setenv("OMPI_MCA_btl", "self", 0);
    }
    std::thread([queue = queue_] { serve(*queue); }).detach();
    const auto size = std::make_shared<int>();
    finish("start", [size] {
      int level = 0;
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level));
      check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
      check(MPI_Comm_size(MPI_COMM_WORLD, size.get()));
    });
    if (*size != placement_.size) {
      throw Error(placement_.launcher, " started ", placement_.size, " ranks, but MPI connects ",
                  *size, "; use this Open MPI's mpirun, or srun --mpi=pmix");
    }
  }

  int rank() const override { return placement_.rank; }
  int size() const override { return placement_.size; }

  std::unique_ptr<Work> all_reduce(const at::Tensor& tensor) override {
    return submit(tensor, [tensor] { sum_everywhere(tensor); });
  }

  std::unique_ptr<Work> reduce_scatter(const at::Tensor& rows) override {
    return submit(rows, [rows, rank = rank()] {
      if (rows.size(1) > kMostPerCall) return sum_everywhere(rows);
      // One reduction per row needs no buffer of all rows, as MPI_Reduce_scatter_block does.
      for (int root = 0; root < rows.size(0); ++root) {
        void* row = rows[root].data_ptr();
        check(MPI_Reduce(root == rank ? MPI_IN_PLACE : row, root == rank ? row : nullptr,
                         static_cast<int>(rows.size(1)), type_of(rows), MPI_SUM, root,
                         MPI_COMM_WORLD));
      }
    });
  }

  std::unique_ptr<Work> all_gather(const at::Tensor& rows) override {
    return submit(rows, [rows] {
      const std::int64_t bytes = rows.size(1) * rows.element_size();
      if (bytes <= kMostPerCall) {
        return check(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, rows.data_ptr(),
                                   static_cast<int>(bytes), MPI_BYTE, MPI_COMM_WORLD));
      }
      for (int root = 0; root < rows.size(0); ++root) send_from(root, rows[root].data_ptr(), bytes);
    });
  }

  std::unique_ptr<Work> broadcast(const at::Tensor& tensor) override {
    return submit(tensor, [tensor] {
      send_from(0, tensor.data_ptr(), tensor.numel() * tensor.element_size());
    });
  }

  void close() override {
    finish("end", [] { check(MPI_Finalize()); });
  }

 private:
  // Outlives the communicator, as its thread does: that may be stuck in a call for good.
  struct Queue {
    std::mutex mutex;
    std::condition_variable filled;
    std::deque<std::pair<std::function<void()>, std::promise<void>>> tasks;
  };

  [[noreturn]] static void serve(Queue& queue) {
    while (true) {
      std::unique_lock lock(queue.mutex);
      queue.filled.wait(lock, [&] { return !queue.tasks.empty(); });
      auto [task, done] = std::move(queue.tasks.front());
      queue.tasks.pop_front();
      lock.unlock();
      try {
        std::exchange(task, nullptr)();  // Lets go of its tensor before anyone hears of it.
        done.set_value();
      } catch (...) {
        done.set_exception(std::current_exception());
      }
    }
  }

  std::unique_ptr<Work> submit(const at::Tensor& tensor, std::function<void()> task) {
    if (tensor.defined() && (!tensor.is_cpu() || !tensor.is_contiguous())) {
      throw Error("it takes contiguous tensors on the CPU; on GPUs use nccl");
    }
    std::promise<void> done;
    auto request = std::make_unique<Request>(done.get_future());
    {
      const std::scoped_lock lock(queue_->mutex);
      queue_->tasks.emplace_back(std::move(task), std::move(done));
    }
    queue_->filled.notify_one();
    return request;
  }

  // Ranks start at different speeds, so even a short run.timeout allows them a minute.
  void finish(const char* what, std::function<void()> task) {
    const auto patience =
        std::max<std::chrono::milliseconds>(placement_.timeout, std::chrono::minutes(1));
    if (!submit({}, std::move(task))->wait(patience))
      throw Error("MPI did not ", what, " within run.timeout; is every rank up?");
  }

  Placement placement_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(communicator, mpi, trainyard::Mpi)
