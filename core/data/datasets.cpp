#include "data/datasets.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "system/shortage.hpp"
#include "trainyard/digest.hpp"
#include "trainyard/image.hpp"

namespace trainyard::host {
namespace {

Fields inputs_of(const TransformPorts& ports, const Fields& sample) {
  Fields in;
  for (const Wire& wire : ports.in) {
    if (!wire.optional || sample.find(wire.field) != nullptr)
      in.set(wire.port, sample.at(wire.field));
  }
  if (!ports.reads_other_fields) return in;
  Fields others;
  for (const auto& [name, field] : sample) {
    if (std::ranges::count(ports.in, name, &Wire::field) == 0) others.set(name, field);
  }
  in.set(kOtherFields, Field(std::make_shared<NestedFields>(std::move(others))));
  return in;
}

}  // namespace

DatasetView::DatasetView(const std::string& name, const Value& table, bool trains, Stages& stages)
    : source_(stages.create<Dataset>(table, "dataset." + name)),
      keys_(read_keys<DatasetKeys>(table)),
      split_key_(Random(stages.services().seed).fork("split")),
      source_size_(source_.call(&Dataset::size)),
      size_(source_size_) {
  if (keys_.split) {
    const auto at = [&](double share) {
      return std::llround(share * static_cast<double>(source_size_));
    };
    if (const double* share = std::get_if<double>(&*keys_.split)) {
      // A tie rounds up at the front and down at the back, so that 0.5 and 0.5 do not overlap.
      const double exact = *share * static_cast<double>(source_size_);
      size_ = std::llround(exact + (trains ? 1e-6 : -1e-6));
      first_ = trains ? 0 : source_size_ - size_;
    } else {
      const auto& range = std::get<std::vector<double>>(*keys_.split);
      first_ = at(range[0]);
      size_ = at(range[1]) - first_;
    }
  }
  size_ = std::min(size_, keys_.limit.value_or(size_));
  if (size_ <= 0) {
    raise_fault(keys_.split ? table["split"] : table, key(),
                fmt::format("it has no samples (of {} in all)", source_size_));
  }
}

bool DatasetView::add_transforms(const Value& table, Stages& stages) {
  if (collator_) return false;
  for (const Value& item : table["transforms"].items()) {
    const std::string& name = item["name"].as_text();
    steps_.push_back(
        {name, stages.create<Transform>(item, key() + ".transforms." + name),
         plan_transform(item,
                        stages.registry().get(Kind::transform, item["use"]).schema_for(item))});
  }
  collator_ = stages.create<Collator>(table["collator"], key() + ".collator");
  const auto has_promised = [&](Kind kind, const Value& stage, Promise promise) {
    return promises(stages.registry().get(kind, stage["use"]).schema, promise);
  };
  if (!steps_.empty() && has_promised(Kind::collator, table["collator"], Promise::only_stacks) &&
      has_promised(Kind::transform, table["transforms"].items().back(), Promise::maps_bytes))
    bytes_.emplace(steps_.back().transform.unguarded(), steps_.back().ports);
  return true;
}

Fields DatasetView::get(std::int64_t index, Random& random, bool keeps_bytes) const {
  if (keys_.split) index = permute(first_ + index, source_size_, split_key_);
  const std::string* stage = &key();
  const Blame blame(source_.culprit());
  Fields sample;
  try {
    Random own = random.fork("");
    sample = source_.unguarded().get(index, own);
    if (inspect_) inspect_(sample);
    for (const Step& step : steps_) {
      stage = &step.transform.key();
      Blame::shift(step.transform.culprit());
      if (keeps_bytes && bytes_ && &step == &steps_.back() && bytes_->can_wait(sample)) break;
      own = random.fork(step.name);
      for (const auto& [port, field] :
           step.transform.unguarded().apply(inputs_of(step.ports, sample), own)) {
        const auto named = step.ports.out.find(port);
        sample.set(named == step.ports.out.end() ? port : named->second, field);
      }
    }
    return sample;
  } catch (...) {
    const Field* place = sample.find("place");
    const std::string where = place != nullptr && place->is_text()
                                  ? shown(place->text())
                                  : fmt::format("sample {}", index);
    return guarded(*stage + ": " + where, []() -> Fields { throw; });
  }
}

void* DatasetView::query(std::string_view name) {
  return name == Places::kInterface ? static_cast<Places*>(this) : nullptr;
}

std::string DatasetView::place(std::int64_t index, Random& random) const {
  if (keys_.split) index = permute(first_ + index, source_size_, split_key_);
  const Blame blame(source_.culprit());
  try {
    return place_of(source_.unguarded(), index, random.fork(""));
  } catch (const std::exception& error) {
    if (is_machine_fault(error)) throw;
    return "";
  }
}

Value DatasetView::info() const {
  Value facts = source_.call(&Dataset::info);
  facts.set("size", size_);
  return facts;
}

std::string DatasetView::fingerprint() const {
  return fmt::format("{} samples, {}", source_size_, source_.call(&Dataset::fingerprint));
}

std::vector<std::int64_t> DatasetView::shuffle_blocks() const {
  constexpr std::int64_t kDefaultBlock = 1024;
  const std::vector<std::int64_t> own =
      keys_.split ? std::vector<std::int64_t>() : source_.call(&Dataset::shuffle_blocks);
  if (!own.empty() &&
      (std::reduce(own.begin(), own.end()) != source_size_ || std::ranges::min(own) < 0)) {
    throw Error(key(), ": its blocks do not add up to its ", source_size_, " samples");
  }
  std::vector<std::int64_t> sizes;
  for (std::int64_t left = size_; left > 0; left -= sizes.back()) {
    sizes.push_back(std::min(left, own.empty() ? kDefaultBlock : own[sizes.size()]));
  }
  return sizes;
}

Fields DatasetView::get_decoded(std::int64_t index, Random& random, bool keeps_bytes) const {
  Fields sample = get(index, random, keeps_bytes);
  const Blame blame(source_.culprit());
  for (const auto& [name, field] : sample) {
    if (!field.is_object() || field.object().as<Image>() == nullptr) continue;
    guarded(key(), [&] { sample.set(name, field.tensor()); });
  }
  return sample;
}

Fields DatasetView::collate(const std::vector<Fields>& samples, Random random) const {
  return collator_.call(&Collator::collate, samples, random);
}

SampleOrder DatasetView::training_order(std::int64_t seed) const {
  const Random key = Random(seed).fork("shuffle");
  if (keys_.shuffle.index() == 1 && keys_.split)
    warn(this->key() +
         ": `split` scatters the samples, so shuffle = \"blocks\" reads at random; hold out whole "
         "files instead");
  if (keys_.shuffle.index() == 1) return {size_, key, shuffle_blocks()};
  return std::get<bool>(keys_.shuffle) ? SampleOrder(size_, key) : SampleOrder(size_);
}

Datasets::Datasets(Plan draft, Stages& stages, Value stored_facts, Purpose purpose)
    : plan_(std::move(draft)),
      stages_(stages),
      stored_facts_(std::move(stored_facts)),
      purpose_(purpose) {
  stages.services().interfaces[Inputs::kInterface] = static_cast<Inputs*>(&stages.inputs());
  stages.inputs().describe_dataset = std::bind_front(&Datasets::fingerprint_of_samples, this);
  stages.services().interfaces[TrainingSet::kInterface] = static_cast<TrainingSet*>(this);
  stages.services().dataset = [this](const std::string& name) -> const Dataset& {
    if (const Value& list = plan_.tree["dataset"][name]["host"]["exclude"]; !list.items().empty()) {
      raise_fault(list, "dataset." + name + ".host.exclude",
                  "another stage draws on this dataset, and would still be given these samples",
                  "move the key to the dataset that draws on it");
    }
    return open(name);
  };
}

Value Datasets::info() {
  const std::string& train = plan_.run.train;
  const bool is_asking = !opening_.empty() && plan_.training_sets().contains(opening_.back());
  if (!stored_facts_.is_none() && (is_asking || purpose_ == Purpose::evaluate))
    return stored_facts_;
  if (is_asking || plan_.tree["dataset"].find(train) == nullptr) return {};
  return open_source(train).info();
}

void Datasets::inspect_with(const Inspector& inspect) {
  for (const auto& entry : views_) entry.second->inspect_with(inspect);
}

void DatasetView::add_reviews(std::vector<SampleReview*>& reviews) const {
  for (const Step& step : steps_) {
    if (auto* review = step.transform.unguarded().as<SampleReview>()) reviews.push_back(review);
  }
}

std::vector<SampleReview*> Datasets::reviews() const {
  std::vector<SampleReview*> all;
  for (const auto& entry : views_) entry.second->add_reviews(all);
  return all;
}

DatasetView& Datasets::open_source(const std::string& name) {
  if (const auto known = views_.find(name); known != views_.end()) return *known->second;
  const Value& table = plan_.tree["dataset"][name];
  if (table.is_none()) throw Error("there is no [dataset.", name, "]");
  const bool is_loop = std::ranges::count(opening_, name) > 0;
  opening_.push_back(name);
  if (is_loop) {
    raise_fault(table, "dataset." + name, "it draws on itself: " + join(opening_, " -> "),
                "name other datasets as its sources");
  }
  auto view =
      std::make_unique<DatasetView>(name, table, plan_.training_sets().contains(name), stages_);
  opening_.pop_back();
  return *(views_[name] = std::move(view));
}

const DatasetView& Datasets::open(const std::string& name) {
  DatasetView& view = open_source(name);
  const Value& table = plan_.tree["dataset"][name];
  if (view.add_transforms(table, stages_) && !view.keys().host.exclude.empty()) {
    std::vector<const Dataset*> sources;
    for (const std::string& source : sources_of(name)) sources.push_back(&open(source));
    view.exclude({table["host"]["exclude"], view.key() + ".host.exclude", view, sources});
  }
  return view;
}

Names Datasets::sources_of(const std::string& name) const {
  Names sources;
  for (const Reference& reference : plan_.references) {
    if (reference.what == "dataset" && reference.key.starts_with("dataset." + name + "."))
      sources.push_back(reference.name.as_text());
  }
  return sources;
}

std::string Datasets::fingerprint_of_samples(const std::string& name) {
  const DatasetView& view = open(name);
  Digest digest;
  digest.add(view.fingerprint()).add(plan_.tree["dataset"][name].str());
  if (view.keys().split)
    digest.add(fmt::format("{} {}", plan_.run.seed, plan_.training_sets().contains(name)));
  for (auto& [key, input] : stages_.inputs().all) {
    if ((stage_of_input(key) + ".").starts_with(view.key() + "."))
      digest.add(input.fingerprint().contents);
  }
  for (const std::string& source : sources_of(name)) digest.add(fingerprint_of_samples(source));
  return digest.hex();
}

bool Datasets::is_ready(const std::string& name, bool whole, std::set<std::string>& seen) const {
  if (!seen.insert(name).second) return true;
  Value table = plan_.tree["dataset"][name];
  if (!whole) {
    table.erase("transforms");
    table.erase("collator");
  }
  return !has_gaps(table) && std::ranges::all_of(sources_of(name), [&](const std::string& source) {
    return is_ready(source, true, seen);
  });
}

Plan Datasets::complete(Planner& planner) {
  DatasetFacts facts;
  while (!plan_.waiting.empty()) {
    const std::size_t before = facts.size();
    for (const std::string& name : plan_.waiting) {
      std::set<std::string> seen;
      if (is_ready(name, false, seen)) facts[name] = open_source(name).info();
    }
    if (facts.size() == before) {
      const std::string& name = *plan_.waiting.begin();
      raise_fault(plan_.tree["dataset"][name], "dataset." + name,
                  "a ${} loop: it cannot be opened without facts that need it opened",
                  "give its options values of their own");
    }
    plan_ = planner.resolve(facts);
  }
  return plan_;
}

}  // namespace trainyard::host
