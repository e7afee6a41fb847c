// The embedded interpreter, and the plugin's own objects in it.
#pragma once

#include <map>
#include <trainyard/trainyard.hpp>

struct _object;  // NOLINT(bugprone-reserved-identifier): PyObject.

namespace trainyard::python {

/// What Python's side may call back. It runs without the interpreter's lock, so it may wait for
/// loader workers that need it.
using Service = std::function<Fields(const Fields&)>;

/// Any thread may use it. A Python exception becomes an Error with its traceback.
class Object {
 public:
  /// An instance of that MODULE:CLASS. The first starts the interpreter, which then stays.
  /// It finds `services` in its options, as functions from a dictionary to a dictionary.
  Object(const char* type, const Value& options, std::map<std::string, Service> services = {});
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object();

  /// Tensors are shared in both directions, with their autograd history.
  Fields call(const char* method, const Fields& in = {}) const;

 private:
  std::map<std::string, Service> services_;
  _object* object_ = nullptr;
};

}  // namespace trainyard::python
