// The embedded interpreter, and the objects of trainyard_stages.py in it.
#pragma once

#include <trainyard/trainyard.hpp>

struct _object;  // NOLINT(bugprone-reserved-identifier): PyObject.

namespace trainyard::python {

/// Any thread may use it. A Python exception becomes an Error with its traceback.
class Object {
 public:
  /// An instance of that class. The first starts the interpreter, which then stays.
  Object(const char* type, const Value& options);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object();

  /// Tensors are shared in both directions, with their autograd history.
  Fields call(const char* method, const Fields& in = {}) const;

 private:
  _object* object_ = nullptr;
};

}  // namespace trainyard::python
