#include "python/token_hooks.h"

#include <cstring>
#include <span>

namespace nb = nanobind;

extern "C" PyGILState_STATE symtrace_ensure_gil();
extern "C" PyObject* symtrace_call(PyObject* function, PyObject* arguments);

namespace symtrace::python {
namespace {

template <class T>
nb::bytes bytes_of(const T* items, size_t count) {
  return nb::bytes(items, count * sizeof(T));
}

template <class T>
void overwrite(T* items, size_t count, nb::handle given) {
  const auto bytes = nb::cast<nb::bytes>(given);
  if (bytes.size() != count * sizeof(T)) {
    throw std::length_error("a hook's result has the wrong size");
  }
  std::memcpy(items, bytes.data(), bytes.size());
}

nb::object call(const nb::object& function, const nb::tuple& arguments) {
  PyObject* result = symtrace_call(function.ptr(), arguments.ptr());
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

nb::tuple scored(const symtrace_next_token& next) {
  return nb::make_tuple(next.prompt, next.sequence, bytes_of(next.tokens, next.token_count),
                        bytes_of(next.scores, next.score_count));
}

void mask(const TokenHooks& hooks, symtrace_next_token& next) {
  const nb::bytes ids =
      bytes_of(next.tokens + next.prompt_tokens, next.token_count - next.prompt_tokens);
  const nb::object allowed = call(hooks.mask, nb::make_tuple(next.prompt, next.sequence, ids));
  overwrite(next.allowed, (next.score_count + 31) / 32, allowed);
}

void inspect(const TokenHooks& hooks, symtrace_next_token& next) {
  if (const nb::object scores = call(hooks.inspect, scored(next)); !scores.is_none()) {
    overwrite(next.scores, next.score_count, scores);
  }
}

void choose(const TokenHooks& hooks, symtrace_next_token& next) {
  if (const nb::object token = call(hooks.choose, scored(next)); !token.is_none()) {
    next.token = nb::cast<int32_t>(token);
  }
}

using Body = void (*)(const TokenHooks&, symtrace_next_token&);

symtrace_status run(Body body, TokenHooks& given, symtrace_next_token& next) noexcept {
  // The garbage collector may free the request inside its own hook.
  const std::shared_ptr hooks = given.shared_from_this();
  try {
    body(*hooks, next);
    return SYMTRACE_OK;
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();  // it is for this thread, which may be waiting for another request
      return SYMTRACE_CANCELLED;
    }
    if (!hooks->error) {
      hooks->error.emplace(std::move(error));
    }
    return SYMTRACE_INVALID_INPUT;
  } catch (const std::exception& error) {
    if (!hooks->error) {
      PyErr_SetString(PyExc_ValueError, error.what());
      hooks->error.emplace();
    }
    return SYMTRACE_SYSTEM_ERROR;
  }
}

template <Body kBody>
symtrace_status with_gil(void* user, symtrace_next_token* next) {
  if (Py_IsInitialized() == 0) {
    return SYMTRACE_CANCELLED;
  }
  const PyGILState_STATE state = symtrace_ensure_gil();
  const symtrace_status status = run(kBody, *static_cast<TokenHooks*>(user), *next);
  PyGILState_Release(state);
  return status;
}

}  // namespace

void TokenHooks::attach(symtrace_generate_options& options) {
  options.user = this;
  options.mask = mask.is_valid() ? with_gil<python::mask> : nullptr;
  options.inspect = inspect.is_valid() ? with_gil<python::inspect> : nullptr;
  options.choose = choose.is_valid() ? with_gil<python::choose> : nullptr;
}

}  // namespace symtrace::python
