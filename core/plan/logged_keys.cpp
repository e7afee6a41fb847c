#include "plan/logged_keys.hpp"

#include <algorithm>

#include "config/reader.hpp"
#include "plan/plan.hpp"

namespace trainyard::host {

LoggedKeys::LoggedKeys(const Plan& plan) : callbacks_(names_in(plan.tree["callback"])) {
  using namespace logged;
  Names occasions{kTraining};
  occasions.insert(occasions.end(), plan.validate.begin(), plan.validate.end());
  for (const std::string& occasion : occasions) {
    known_.push_back(key(occasion, kLoss));
    for (const NodePlan& node : plan.nodes) {
      if (node.kind == Kind::model || !node.runs_in(occasion)) continue;
      known_.push_back(key(occasion, node.name));
      if (node.kind == Kind::metric) metrics_.push_back(known_.back());
    }
    known_.push_back(occasion == kTraining ? kBadSamples : key(occasion, kBadSamples));
  }
  known_.insert(known_.end(), {kStep, kEpoch, kRate, kGradNorm, kLossScale, kSkippedUpdates});
  if (plan.stages(Kind::optimizer).size() > 1) {
    for (const auto& entry : plan.stages(Kind::optimizer))
      known_.push_back(key(kRate, entry.first));
  }
  for (const std::string& name :
       {kSamplesPerSecond, kStepsPerSecond, kTokensPerSecond, kDevicePeakBytes, kTflops, kMfu,
        kData, kStep, kLog, kCheckpoint, kEval, kCallbacks})
    known_.push_back(logged::time(name));
}

bool LoggedKeys::may_hold(const std::string& key, const std::string& asker) const {
  const auto is_detail = [&](const std::string& metric) { return key.starts_with(metric + "/"); };
  if (std::ranges::count(known_, key) > 0 || std::ranges::any_of(metrics_, is_detail)) return true;
  const bool is_misspelt = suggest(key, known_).starts_with("did you mean");
  return !is_misspelt && std::ranges::any_of(callbacks_, [&](const std::string& name) {
    return !asker.starts_with("callback." + name + ".");
  });
}

}  // namespace trainyard::host
