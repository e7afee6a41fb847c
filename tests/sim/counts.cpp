#include "counts.hpp"

#include <ATen/record_function.h>

#include <fstream>
#include <trainyard/value.hpp>

#include "graphs.hpp"
#include "symbols.hpp"

namespace trainyard::sim {
namespace {

// The scopes by which the training loop shows where it is.
constexpr std::string_view kUpdateBegins = "waiting for data";
constexpr std::string_view kUpdatePauses = "logging, validating or saving";
constexpr std::array kCountNames{"ops", "syncs", "pageable_uploads", "bytes_moved"};
// A kernel's comparison with LibTorch happens once, and belongs to no update.
constexpr std::string_view kOnce = "checking a kernel";

using Tally = std::map<std::string, std::int64_t>;

struct Period {
  std::int64_t update = 0;
  bool ordinary = false;
  std::array<Tally, kCountNames.size()> counts;
  Tally kernels;
  std::int64_t peak_bytes = 0;
  std::string peak_site = "before it began";
};

struct Books {
  const char* path = std::getenv("TRAINYARD_SIM_COUNTS");
  Period now;
  Period last_ordinary;
  Period run;
  std::int64_t bytes = 0;
};

Books& books() {
  static auto* const instance = new Books;  // Tensors are freed after static destructors ran.
  return *instance;
}

thread_local std::array<const char*, 64> scopes;
thread_local std::size_t scope_depth = 0;

bool is_checking() { return std::count(scopes.begin(), scopes.begin() + scope_depth, kOnce) > 0; }

std::vector<Period*> open_periods() {
  if (is_checking()) return {&books().run};
  return {&books().now, &books().run};
}

std::unique_ptr<at::ObserverContext> enter_scope(const at::RecordFunction& scope) {
  scopes.at(scope_depth++) = scope.name();
  const auto lock = hold();
  Period& now = books().now;
  if (scope.name() == kUpdatePauses) now.ordinary = false;
  if (scope.name() != kUpdateBegins) return nullptr;
  if (now.ordinary) books().last_ordinary = now;
  now = {.update = now.update + 1, .ordinary = true, .peak_bytes = books().bytes};
  return nullptr;
}

Value table_of(const Tally& tally) {
  Value table = Value::table();
  for (const auto& [what, times] : tally) table.set(what, times);
  return table;
}

Value summary_of(const Period& period) {
  Value summary = Value::table();
  Value sites = Value::table();
  for (std::size_t kind = 0; kind < kCountNames.size(); ++kind) {
    std::int64_t total = 0;
    for (const auto& entry : period.counts[kind]) total += entry.second;
    summary.set(kCountNames[kind], total);
    sites.set(kCountNames[kind], table_of(period.counts[kind]));
  }
  sites.set("peak_bytes", period.peak_site);
  summary.set("peak_bytes", period.peak_bytes);
  summary.set("kernels", table_of(period.kernels));
  summary.set("sites", sites);
  return summary;
}

void write_counts() {
  const Books& all = books();
  if (all.now.update == 0) return;  // A launcher, or a command that does not train.
  const std::int64_t rank =
      setting("RANK", setting("OMPI_COMM_WORLD_RANK", setting("SLURM_PROCID", 0)));
  const std::string path = rank == 0 ? all.path : c10::str(all.path, ".", rank);
  if (all.last_ordinary.update == 0) {
    die(c10::str("every update logged, validated or saved, so there is none to count for ", path,
                 "; raise run.steps, or run.log_every"));
  }
  Value counts = summary_of(all.last_ordinary);
  counts.set("update", all.last_ordinary.update);
  counts.set("whole_run", summary_of(all.run));
  if (!(std::ofstream(path) << to_json(counts, 2) << '\n').flush()) die("cannot write " + path);
}

}  // namespace

std::unique_lock<std::recursive_mutex> hold() {
  static auto* const mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

void count(Count kind, const std::string& what, std::int64_t times) {
  if (!is_counting() || is_capturing()) return;
  const auto lock = hold();
  const std::string key = what + " at " + call_site();
  for (Period* period : open_periods())
    period->counts[static_cast<std::size_t>(kind)][key] += times;
}

void note_kernel(const std::string& what, std::int64_t amount) {
  if (is_capturing()) return;
  const auto lock = hold();
  for (Period* period : open_periods()) period->kernels[what] += amount;
}

void note_memory(std::int64_t bytes) {
  books().bytes = bytes;
  for (Period* period : open_periods()) {
    if (books().path == nullptr || bytes <= period->peak_bytes) continue;
    period->peak_bytes = bytes;
    period->peak_site = call_site();
  }
}

std::int64_t current_update() { return books().now.update; }

std::string& replayed_site() {
  thread_local std::string site;
  return site;
}

bool is_counting() { return books().path != nullptr; }

bool is_dry() {
  static const bool dry = setting("TRAINYARD_SIM_DRY", 0) != 0;
  return dry && !is_checking();
}

std::string call_site() {
  if (!replayed_site().empty()) return replayed_site();
  return c10::str(scope_depth > 0 ? scopes[scope_depth - 1] : "the host", ", in ",
                  innermost_own_function());
}

void refuse(const std::string& fault) {
  throw std::runtime_error("simulated GPU: " + fault + " (at " + call_site() + ")");
}

void die(const std::string& fault) {
  std::fprintf(stderr, "simulated GPU: %s\n", fault.c_str());
  std::fflush(nullptr);
  std::_Exit(1);
}

std::int64_t setting(const char* variable, std::int64_t fallback) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return fallback;
  char* end = nullptr;
  const double number = std::strtod(text, &end);
  if (end == text || *end != '\0') die(c10::str(variable, " is '", text, "'; set it to a number"));
  return static_cast<std::int64_t>(number);
}

void install_counts() {
  const auto leave_scope = [](const at::RecordFunction&, at::ObserverContext*) { --scope_depth; };
  at::addGlobalCallback(
      at::RecordFunctionCallback(enter_scope, leave_scope).scopes({at::RecordScope::USER_SCOPE}));
  if (books().path != nullptr) std::atexit(write_counts);
}

}  // namespace trainyard::sim
