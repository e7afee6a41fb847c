#include "terms.hpp"

#include <torch/csrc/jit/frontend/edit_distance.h>

namespace trainyard::formulas {
namespace {

template <class Body>
IValue blamed_on(std::size_t at, const Body& body) {
  try {
    return body();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    throw Fault(at, error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {  // ATen throws the standard library's errors too.
    throw Fault(at, error.what());
  }
}

}  // namespace

const char* Type::name() const {
  constexpr std::array kNames{"a tensor", "a whole number", "a number", "True or False", "a text",
                              "None",     "a dtype",        "a device", "a list"};
  return kNames.at(static_cast<std::size_t>(sort));
}

Term constant(Type type, IValue value) {
  return {std::move(type), [value](Frame& /*frame*/) { return value; }, std::move(value)};
}

Term derived(Type type, std::size_t at, std::vector<Term> parts,
             std::function<IValue(torch::jit::Stack&, Frame&)> function) {
  // Shared, so that a copy of the term is no copy of its whole tree.
  auto evaluate = [at, function = std::move(function),
                   parts = std::make_shared<std::vector<Term>>(std::move(parts))](Frame& frame) {
    torch::jit::Stack values;
    values.reserve(parts->size());
    for (const Term& part : *parts) values.push_back(part.evaluate(frame));
    return blamed_on(at, [&] { return function(values, frame); });
  };
  return {std::move(type), std::move(evaluate), std::nullopt, at};
}

Term folded(Type type, std::size_t at, std::vector<Term> parts,
            const std::function<IValue(torch::jit::Stack&)>& function) {
  torch::jit::Stack values;
  for (const Term& part : parts) {
    if (part.constant) values.push_back(*part.constant);
  }
  if (values.size() == parts.size()) {
    Term result = constant(std::move(type), blamed_on(at, [&] { return function(values); }));
    result.at = at;
    return result;
  }
  return derived(
      std::move(type), at, std::move(parts),
      [function](torch::jit::Stack& stack, Frame& /*frame*/) { return function(stack); });
}

Term list_term(std::size_t at, std::vector<Term> items) {
  Type type{Sort::list};
  for (const Term& item : items) type.items.push_back(item.type);
  return folded(std::move(type), at, std::move(items),
                [](torch::jit::Stack& values) { return c10::ivalue::Tuple::create(values); });
}

std::string closest(const std::string& given, const std::vector<std::string>& candidates) {
  std::string best;
  std::size_t least = 2 + given.size() / 4;
  for (const std::string& candidate : candidates) {
    const std::size_t distance =
        torch::jit::ComputeEditDistance(given.c_str(), candidate.c_str(), least);
    if (distance < least) std::tie(best, least) = std::pair(candidate, distance);
  }
  return best.empty() ? "" : "; did you mean '" + best + "'?";
}

}  // namespace trainyard::formulas
