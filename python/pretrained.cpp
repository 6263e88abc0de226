// Binds symtrace/tasks/pretrained.h.
#include <cstring>

#include "python/bindings.h"

namespace nb = nanobind;

namespace symtrace::python {
namespace {

const char* path_of(const nb::bytes& path) {
  if (std::strlen(path.c_str()) != path.size()) {
    throw RuntimeError(SYMTRACE_INVALID_ARGUMENT, "the path holds a zero byte");
  }
  return path.c_str();
}

nb::bytes describe_folder(const nb::bytes& folder) {
  const char* description = nullptr;
  detail::check(symtrace_describe_folder(path_of(folder), &description));
  return nb::bytes(description);
}

}  // namespace

Pretrained::Pretrained(const nb::bytes& folder, int threads, bool check, int64_t cache_bytes,
                       const nb::bytes& library, const nb::bytes& description) {
  const symtrace_pretrained_options options{.struct_size = sizeof options,
                                            .threads = threads,
                                            .skips_check = check ? 0 : 1,
                                            .cache_bytes = cache_bytes,
                                            .library = path_of(library),
                                            .description = description.c_str()};
  const char* path = path_of(folder);
  const WithoutGil unlocked;
  symtrace_pretrained* opened = nullptr;
  detail::check(symtrace_pretrained_open(path, &options, &opened));
  handle_.reset(opened);
}

Model Pretrained::library() const {
  const symtrace_model* library = symtrace_pretrained_library(handle());
  symtrace_model* own = nullptr;
  detail::check(symtrace_model_entry(library, symtrace_model_entry_name(library, 0), &own));
  return Model(own);
}

symtrace_text text_of(nb::handle string) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  if (data != nullptr) {
    return {data, static_cast<size_t>(size)};
  }
  if (PyErr_ExceptionMatches(PyExc_UnicodeEncodeError) == 0) {
    throw nb::python_error();
  }
  PyErr_Clear();
  throw InputError("a text has a lone surrogate, so it is not valid Unicode");
}

void bind_pretrained(nb::module_& module) {
  module.def("describe_folder", describe_folder);
  nb::class_<Pretrained>(module, "Pretrained")
      .def(nb::init<const nb::bytes&, int, bool, int64_t, const nb::bytes&, const nb::bytes&>())
      .def("task", [](const Pretrained& self) { return symtrace_pretrained_task(self.handle()); })
      .def("method",
           [](const Pretrained& self) { return symtrace_pretrained_method(self.handle()); })
      .def("description", [](const Pretrained& self) {
        return nb::bytes(symtrace_pretrained_description(self.handle()));
      });
}

}  // namespace symtrace::python
