#include "plan/timetable.hpp"

namespace trainyard::host {

BatchPlan batches_of_run(BatchPlan batches, const Value& manifest) {
  if (const Value& start = manifest["start"]; start.is_table()) {
    batches.first_step = start["step"].as_integer();
    batches.first_position = start["position"].as_integer();
  }
  return batches;
}

Timetable plan_time(const Plan& plan, const BatchPlan& batches) {
  const std::int64_t epoch = batches.steps_per_epoch();
  Timetable timetable{batches,
                      plan.run.steps.value_or(batches.steps_for(plan.run.epochs.value_or(0)))};
  for (const auto& [name, table] : plan.stages(Kind::optimizer)) {
    if (!table["schedule"].is_table()) continue;
    const std::optional<Span> length = read_keys<ScheduleKeys>(table["schedule"]).length;
    timetable.schedule_lengths[name] =
        length ? length->steps(epoch, timetable.steps) : timetable.steps;
  }
  return timetable;
}

Value timed_tree(const Plan& plan, const Timetable& timetable) {
  Value tree = plan.tree;
  if (timetable.is_extended) {
    tree.find("run")->erase("epochs");
    tree.find("run")->set("steps", timetable.steps);
  }
  for (const auto& [name, length] : timetable.schedule_lengths)
    tree.find("optimizer")->find(name)->find("schedule")->set("length", length);
  return tree;
}

Value stored_tree(const Plan& plan, const Timetable& timetable) {
  Value tree = timed_tree(plan, timetable);
  for (const char* section : {"vars", "needs"}) tree.erase(section);
  for (const char* key : {"dir", "mesh"}) tree.find("run")->erase(key);
  return tree;
}

}  // namespace trainyard::host
