#pragma once

#include <cstdint>
#include <string_view>

#include "trainyard/fields.hpp"
#include "trainyard/query.hpp"

namespace trainyard {

enum class Kind : std::uint8_t {
  dataset,
  transform,
  collator,
  model,
  loss,
  metric,
  optimizer,
  schedule,
  logger,
  checkpointer,
  callback,
  communicator,
  store,
};

/// As a pipeline file spells it.
TRAINYARD_API const char* kind_name(Kind kind);

/// The base of every component. Stages are created and destroyed on the training thread.
class TRAINYARD_API Stage : public Queryable {
 public:
  /// Tensors that a checkpoint saves and that a resume overwrites in place; equal on every rank.
  /// Asked of models, losses, metrics and callbacks: the other kinds must not depend on their
  /// past. Training thread.
  virtual NamedTensors state();
};

}  // namespace trainyard
