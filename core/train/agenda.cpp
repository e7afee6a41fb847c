#include "train/agenda.hpp"

#include "system/signals.hpp"

namespace trainyard::host {
namespace {

constexpr std::array kItems{&Agenda::validate, &Agenda::log, &Agenda::save, &Agenda::signalled,
                            &Agenda::stop};

}  // namespace

Vote::Vote(const Plan& plan, std::int64_t steps_per_epoch, Group& group)
    : group_(group),
      validates_(!plan.validate.empty()),
      validating_(plan.run.eval_every, steps_per_epoch),
      logging_(plan.run.log_every, steps_per_epoch),
      saving_(plan.saving.every, steps_per_epoch) {}

Agenda Vote::take(std::int64_t step, Agenda known, bool wishes_stop, std::size_t lag) {
  const Agenda own{.validate = validates_ && validating_.time_is_up(step),
                   .log = logging_.time_is_up(step),
                   .save = saving_.time_is_up(step),
                   .signalled = stop_signal() != 0,
                   .stop = wishes_stop};
  std::vector<double> ballot;
  for (const auto item : kItems) ballot.push_back(own.*item ? 1 : 0);
  ballots_.push_back(group_.start_sum(ballot));

  Agenda agenda = known;
  agenda.validate = validates_ && (known.validate || validating_.falls_on(step));
  agenda.log |= logging_.falls_on(step);
  agenda.save |= saving_.falls_on(step);
  for (; ballots_.size() > (agenda.any() ? 0 : lag); ballots_.pop_front()) {
    const std::vector<double> votes = ballots_.front().get();
    for (std::size_t i = 0; i < kItems.size(); ++i) agenda.*kItems[i] |= votes[i] > 0;
  }
  return agenda;
}

int agree_on_signal(Group& group) {
  const int own = stop_signal();
  if (group.size() == 1) return own;
  std::vector<double> signals(group.size());
  signals[group.rank()] = own;
  return static_cast<int>(std::ranges::max(group.sum(signals)));
}

}  // namespace trainyard::host
