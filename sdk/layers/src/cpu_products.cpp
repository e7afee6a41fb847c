#include "cpu_products.hpp"

#include <ATen/autocast_mode.h>

#include "fused_kernels.hpp"
#include "halved_weights.hpp"
#include "kernel_calls.hpp"
#include "product_kernels.hpp"
#include "trainyard/layers/products.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace trainyard::layers {
namespace {

using I = std::int64_t;

constexpr I kFewRows = 8;  // With fewer, copying b costs more than the product.

thread_local bool rounds_to_bf16 = false;

struct Processor {
  std::atomic<bool> uses_kernel = false;
  bool is_intel = false;
  bool has_amx = false;
};

Processor& processor() {
#if defined(__x86_64__)
  static Processor own = [] {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(7, 0, words.data(), &words[1], &words[2], &words[3]);
    return Processor{__builtin_cpu_supports("avx2") != 0, __builtin_cpu_is("intel") != 0,
                     (words[3] >> 22 & 1) != 0};
  }();
#else
  static Processor own;
#endif
  return own;
}

// MKL is tuned for large products on Intel's processors, and leaves AVX-512 unused on others. In
// bf16, ATen has oneDNN, which can use AMX.
bool suits_kernel(I rows, I inner, I columns) {
  if (!processor().uses_kernel) return false;
  if (rounds_to_bf16) return !processor().has_amx && kernels::has_bf16_instructions();
  return !processor().is_intel || std::min({rows, inner, columns}) < 512;
}

kernels::Matrix matrix_of(const on_cpu::Factor& factor) {
  return {data(factor.tensor), factor.stride(0), factor.stride(1)};
}

// One of `parts` nearly equal runs of whole units.
struct Run {
  Run(I whole, I unit, I part, I parts) {
    const I units = (whole + unit - 1) / unit;
    first = std::min(whole, (units * part + parts - 1) / parts * unit);
    count = std::min(whole, (units * (part + 1) + parts - 1) / parts * unit) - first;
  }
  I first, count;
};

// A thread does its own job, and then helps its neighbours, whose cores may be slower.
void run_jobs(std::vector<kernels::Job>& jobs) {
  const I count = std::ssize(jobs);
  at::parallel_for(0, count, 1, [&](I begin, I end) {
    for (I i = begin; i < std::min(begin + count, end + 3); ++i)
      kernels::multiply(jobs[i % count], i >= end);
  });
}

// For a weight's gradient: each thread takes some tokens, and their results are added up.
void share_inner(const kernels::Multiplication& m, I threads) {
  const I size = m.rows * m.columns + m.rows;
  const at::Tensor others = at::empty({threads - 1, size}, at::kFloat);
  std::vector<kernels::Job> jobs;
  for (I thread = 0; thread < threads; ++thread) {
    const Run run(m.inner, 16, thread, threads);
    kernels::Multiplication own = m;
    own.a = m.a.from(0, run.first), own.b = m.b.from(run.first, 0), own.inner = run.count;
    if (thread > 0) {
      own.c = {data(others, (thread - 1) * size), m.columns, 1};
      own.bias = nullptr, own.adds = false;
      if (m.row_sums != nullptr) std::fill_n(own.row_sums = own.c.from(m.rows, 0).data, m.rows, 0);
    }
    jobs.emplace_back(own);
  }
  run_jobs(jobs);
  at::parallel_for(0, m.rows, 1 + (1 << 14) / m.columns, [&](I begin, I end) {
    for (I other = 0; other + 1 < threads; ++other) {
      const kernels::Tokens part{data(others, other * size), m.columns};
      for (I row = begin; row < end; ++row) {
        float* sum = m.c.from(row, 0).data;
        kernels::add_rows({sum, nullptr, part[row], 1, m.columns}, sum);
        if (m.row_sums != nullptr) m.row_sums[row] += part[m.rows][row];
      }
    }
  });
}

kernels::Multiplication piece_of(kernels::Multiplication m, Run rows, Run columns) {
  m.a = m.a.from(rows.first, 0), m.b = m.b.from(0, columns.first);
  m.c = m.c.from(rows.first, columns.first);
  m.rows = rows.count, m.columns = columns.count;
  if (m.bias != nullptr) m.bias += columns.first;
  if (m.row_sums != nullptr) m.row_sums = columns.first == 0 ? m.row_sums + rows.first : nullptr;
  return m;
}

// Threads form the grid in which the busiest has the least to multiply and to copy.
void share_result(const kernels::Multiplication& m, I threads) {
  const auto piece = [&](I thread, I across) {
    return piece_of(m, {m.rows, 6, thread / across, threads / across},
                    {m.columns, 32, thread % across, across});
  };
  const auto cost = [&](I across) {
    const kernels::Multiplication largest = piece(0, across);
    return (largest.rows + 24) * (largest.columns + 40);
  };
  I best = 1;
  for (I across = 2; across <= threads; ++across) {
    if (threads % across == 0 && cost(across) < cost(best)) best = across;
  }
  std::vector<kernels::Job> jobs;
  for (I thread = 0; thread < threads; ++thread) {
    if (const auto own = piece(thread, best); own.rows * own.columns > 0) jobs.emplace_back(own);
  }
  run_jobs(jobs);
}

void multiply_with_aten(at::Tensor c, const at::Tensor& a, const at::Tensor& b,
                        const on_cpu::Extras& extras) {
  const at::NoGradGuard no_gradients;
  if (extras.row_sums.defined()) extras.row_sums.add_(a.sum(1));
  if (rounds_to_bf16) {
    const at::Tensor own = a.to(at::kBFloat16).mm(b.to(at::kBFloat16));
    extras.adds ? c.add_(own) : c.copy_(own);
    if (extras.bias.defined()) c.add_(extras.bias);
  } else if (extras.bias.defined()) {
    at::addmm_out(c, extras.bias, a, b);
  } else {
    c.addmm_(a, b, /*beta=*/extras.adds ? 1 : 0);
  }
}

}  // namespace

bool use_own_products(bool use) { return processor().uses_kernel.exchange(use); }

bool Bf16Products::suit(const at::Tensor& x) {
  return at::autocast::is_autocast_enabled(at::kCPU) && has_kernel({x}) &&
         at::autocast::get_autocast_dtype(at::kCPU) == at::kBFloat16 &&
         kernels::has_bf16_instructions();
}

Bf16Products::Bf16Products(bool use)
    : no_autocast_(use ? c10::DispatchKeySet(c10::DispatchKey::AutocastCPU)
                       : c10::DispatchKeySet()),
      before_(std::exchange(rounds_to_bf16, use)) {}

Bf16Products::~Bf16Products() { rounds_to_bf16 = before_; }

namespace on_cpu {

bool in_bf16() { return rounds_to_bf16; }

bool can_multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& other) {
  return has_kernel({a, b, other}) && a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) &&
         !at::autocast::is_autocast_enabled(at::kCPU);
}

Factor::Factor(const at::Tensor& given, bool is_transposed)
    : tensor(given.dim() == 2 && (given.stride(0) == 1 || given.stride(1) == 1)
                 ? given
                 : given.contiguous()),
      is_transposed(is_transposed) {}

I Factor::size(int side) const {
  return (side == 1) != is_transposed ? tensor.size(-1) : tensor.numel() / tensor.size(-1);
}

I Factor::stride(int side) const {
  const int own = is_transposed ? 1 - side : side;
  return tensor.dim() == 2 ? tensor.stride(own) : own == 0 ? tensor.size(-1) : 1;
}

at::Tensor Factor::view() const {
  return is_transposed ? tensor.flatten(0, -2).t() : tensor.flatten(0, -2);
}

void multiply(const Factor& c, const Factor& a, const Factor& b, const Extras& extras) {
  const I rows = c.size(0), inner = a.size(1), columns = c.size(1);
  const bool has_few_rows = rows < kFewRows && a.stride(1) == 1 && b.stride(0) == 1 &&
                            !extras.row_sums.defined() && processor().uses_kernel;
  if (!has_few_rows && !suits_kernel(rows, inner, columns))
    return multiply_with_aten(c.view(), a.view(), b.view(), extras);
  const at::Tensor bias = extras.bias.defined() ? extras.bias.contiguous() : at::Tensor();
  const bool runs_down = a.stride(1) != 1;
  if (extras.row_sums.defined() && !runs_down) extras.row_sums.add_(a.view().sum(1));
  const kernels::Multiplication m{
      matrix_of(a),  matrix_of(b), matrix_of(c),
      rows,          inner,        columns,
      data(bias),    extras.adds,  runs_down ? data(extras.row_sums) : nullptr,
      rounds_to_bf16};

  constexpr I kGrain = 1 << 19;  // Multiplications that are worth a thread.
  const I threads = std::clamp<I>(std::max(rows, 2 * kFewRows) * inner * columns / kGrain, 1,
                                  at::in_parallel_region() ? 1 : at::get_num_threads());
  if (has_few_rows) {
    const std::uint16_t* halves = b.is_transposed ? exact_halves(b.tensor) : nullptr;
    const I parts = std::min(8 * threads, (columns + 15) / 16);
    return share_out(parts, parts / std::min(parts, threads), [&](I part, I /*thread*/) {
      const Run own(columns, 16, part, parts);
      kernels::multiply_rows(piece_of(m, {rows, 1, 0, 1}, own),
                             halves != nullptr ? halves + own.first * b.stride(1) : nullptr);
    });
  }
  const bool is_deep = inner >= threads * std::max({rows, columns, I{64}});
  if (runs_down && threads > 1 && is_deep) return share_inner(m, threads);
  share_result(m, threads);
}

}  // namespace on_cpu
}  // namespace trainyard::layers
