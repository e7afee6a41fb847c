#include "interpreter.hpp"

#include <Python.h>
#include <dlfcn.h>

namespace trainyard::python {
namespace {

namespace fs = std::filesystem;

struct Release {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

class Lock {
 public:
  Lock() : state_(PyGILState_Ensure()) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

std::string text_of(PyObject* object) {
  const Owned text(PyObject_Str(object));
  const Owned bytes(text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "surrogateescape")
                         : nullptr);
  if (!bytes) return PyErr_Clear(), "(no text)";
  return {PyBytes_AsString(bytes.get()), static_cast<std::size_t>(PyBytes_Size(bytes.get()))};
}

// The module puts the traceback into its exceptions' text.
Owned checked(PyObject* result) {
  if (result != nullptr) return Owned(result);
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const std::array owned{Owned(type), Owned(value), Owned(traceback)};
  throw Error(text_of(value));
}

void start_interpreter() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&Py_IsInitialized), &library);
  // This plugin was loaded privately, but extension modules look for Python's symbols everywhere.
  dlopen(library.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  if (Py_IsInitialized() != 0) return;
  const char* chosen = std::getenv("TRAINYARD_PYTHON");
  const fs::path program = chosen != nullptr ? chosen
                                             : fs::canonical(library.dli_fname).parent_path() /
                                                   c10::str("../bin/python3.", PY_MINOR_VERSION);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  PyConfig_SetBytesString(&config, &config.program_name, program.lexically_normal().c_str());
  const PyStatus status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) != 0)
    throw Error("Python does not start from ", program.string(), ": ", status.err_msg,
                "; set TRAINYARD_PYTHON to a Python 3.", PY_MINOR_VERSION);
  PyEval_SaveThread();
}

struct Interpreter {
  Interpreter() {
    start_interpreter();
    const Lock lock;
    const fs::path script = installation_path() / "lib/trainyard/trainyard_stages.py";
    const Owned code = checked(
        Py_CompileString(read_text(script, 1 << 20).c_str(), script.c_str(), Py_file_input));
    module = checked(PyImport_ExecCodeModule("trainyard_stages", code.get())).release();
    const std::string library =
        text_of(checked(PyObject_CallMethod(module, "tensor_library", "s", TORCH_VERSION)).get());
    // Looked up by name, so that building this plugin takes neither PyTorch nor pybind11.
    void* loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
    wrap = reinterpret_cast<decltype(wrap)>(
        loaded != nullptr ? dlsym(loaded, "_Z16THPVariable_WrapRKN2at10TensorBaseE") : nullptr);
    if (wrap == nullptr)
      throw Error(library, " lacks THPVariable_Wrap; install the PyTorch of this build's LibTorch");
  }

  /// Call it without the lock.
  static const Interpreter& shared() {
    static const Interpreter interpreter;
    return interpreter;
  }

  PyObject* module = nullptr;
  PyObject* (*wrap)(const at::TensorBase&) = nullptr;
};

Owned to_python(const Fields& fields);

Owned to_python(const Field& field) {
  if (field.is_text())
    return checked(
        PyUnicode_DecodeUTF8(field.text().data(), std::ssize(field.text()), "surrogateescape"));
  if (const NestedFields* nested = field.is_object() ? field.object().as<NestedFields>() : nullptr)
    return to_python(nested->fields);
  if (!field.is_list()) return checked(Interpreter::shared().wrap(field.tensor()));
  Owned list = checked(PyList_New(0));
  for (const Field& item : field.list()) PyList_Append(list.get(), to_python(item).get());
  return list;
}

Owned to_python(const Fields& fields) {
  Owned table = checked(PyDict_New());
  for (const auto& [name, field] : fields)
    PyDict_SetItemString(table.get(), name.c_str(), to_python(field).get());
  return table;
}

Fields fields_of(PyObject* table);

// The module returns nothing but text, lists, dictionaries and tensors.
Field field_of(PyObject* object) {
  if (PyUnicode_Check(object)) return text_of(object);
  if (PyDict_Check(object)) return {std::make_shared<NestedFields>(fields_of(object))};
  if (PyList_Check(object)) {
    std::vector<Field> items;
    for (Py_ssize_t i = 0; i < PyList_Size(object); ++i)
      items.push_back(field_of(PyList_GetItem(object, i)));
    return items;
  }
  void* address = PyLong_AsVoidPtr(checked(PyObject_GetAttrString(object, "_cdata")).get());
  return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
      static_cast<c10::TensorImpl*>(address)));
}

Fields fields_of(PyObject* table) {
  Fields fields;
  PyObject *key = nullptr, *value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(table, &at, &key, &value) != 0;)
    fields.set(text_of(key), field_of(value));
  return fields;
}

PyObject* call_service(PyObject* capsule, PyObject* table) try {
  const auto& service = *static_cast<Service*>(PyCapsule_GetPointer(capsule, nullptr));
  const Fields in = fields_of(table);
  Fields out;
  {
    const std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> unlocked(
        PyEval_SaveThread(), &PyEval_RestoreThread);
    out = service(in);
  }
  return to_python(out).release();
} catch (const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  const Owned type(PyObject_GetAttrString(Interpreter::shared().module, "Misuse"));
  PyErr_SetString(type.get(), own != nullptr ? own->what_without_backtrace() : error.what());
  return nullptr;
}

}  // namespace

Object::Object(const char* type, const Value& options, std::map<std::string, Service> services)
    : services_(std::move(services)) {
  static PyMethodDef definition{"service", call_service, METH_O, nullptr};
  PyObject* module = Interpreter::shared().module;
  const Lock lock;
  const Owned functions = checked(PyDict_New());
  for (auto& [name, service] : services_) {
    const Owned capsule = checked(PyCapsule_New(&service, nullptr, nullptr));
    PyDict_SetItemString(functions.get(), name.c_str(),
                         checked(PyCFunction_New(&definition, capsule.get())).get());
  }
  object_ = checked(PyObject_CallMethod(module, "create", "ssO", type, to_json(options).c_str(),
                                        functions.get()))
                .release();
}

Object::~Object() {
  const Lock lock;
  Py_DecRef(object_);
}

Fields Object::call(const char* method, const Fields& in) const {
  const Lock lock;
  return fields_of(checked(PyObject_CallMethod(Interpreter::shared().module, "call", "OsO", object_,
                                               method, to_python(in).get()))
                       .get());
}

}  // namespace trainyard::python
