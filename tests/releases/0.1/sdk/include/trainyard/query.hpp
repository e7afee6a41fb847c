#pragma once

#include <string_view>

#include "trainyard/abi.hpp"

namespace trainyard {

/// Released interfaces never change. New abilities are new interfaces, asked for by name.
class TRAINYARD_API Queryable {
 public:
  virtual ~Queryable();

  /// The named interface, owned by this object, or null. Any thread.
  virtual void* query(std::string_view name);

  /// `query` for an interface that gives its name as `kInterface`.
  template <class Interface>
  Interface* as() {
    return static_cast<Interface*>(query(Interface::kInterface));
  }
};

}  // namespace trainyard
