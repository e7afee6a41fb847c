#include "train/throughput.hpp"

#include "system/gpu.hpp"

namespace trainyard::host {

void Throughput::add(const Outcome& outcome) {
  if (outcome.flops > 0) counted_ = outcome;
  const double share = counted_.tokens > 0    ? outcome.tokens / counted_.tokens
                       : counted_.samples > 0 ? outcome.samples / counted_.samples
                                              : 0;
  for (Amount* amount : {&window_, &total_}) {
    amount->tokens += outcome.tokens;
    amount->flops += share * counted_.flops;
  }
}

void Throughput::describe(const Amount& amount, double seconds, const std::string& prefix,
                          Value& into) const {
  if (amount.tokens > 0) into.set(prefix + logged::kTokensPerSecond, amount.tokens / seconds);
  if (machine_.device.is_cpu()) return;
  into.set(prefix + logged::kDevicePeakBytes, peak_device_bytes(machine_.device));
  if (amount.flops == 0) return;
  const double tflops = amount.flops / ranks_ / seconds / 1e12;
  into.set(prefix + logged::kTflops, tflops);
  if (machine_.peak_tflops) into.set(prefix + logged::kMfu, tflops / *machine_.peak_tflops);
}

}  // namespace trainyard::host
