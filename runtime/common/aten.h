// The interface of the module that holds all use of LibTorch, for compiled models and the compiler.
//
// Libraries in the field call it, so nothing here changes; a new form gets a new name.
#pragma once

#include <initializer_list>

#include "runtime/reference/reference.h"

namespace symtrace::rt::aten {

inline constexpr const char* kModuleFile = "libsymtrace_torch.so";

struct Scalar {
  int64_t integer;
  double real;
};

struct Result;

struct Request {
  /// "aten.sum.dim_IntList"
  const char* target;
  /// A JSON list of [name, form]. A form is null, a list of forms, {"text": ...}, {"dtype": ...},
  /// or one of "tensor", "int", "float" and "bool", which take the next of `tensors` or `scalars`.
  /// An argument that is left out has its default.
  const char* arguments;
  const reference::Tensor* tensors;
  size_t tensor_count;
  const Scalar* scalars;
  size_t scalar_count;
  /// Ends with null. First what the operator returns, with numbers as tensors of rank 0; then the
  /// new values of the arguments that it writes to, whose own memory is left as it was.
  Result* const* results;
};

/// A dense tensor in LibTorch's memory.
struct Result {
  Result() = default;
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;
  ~Result() { release(); }

  void release() {
    if (owner != nullptr) {
      free(owner);
      owner = nullptr;
    }
  }

  bool is(DType dtype, std::initializer_list<int64_t> shape) const {
    bool same = tensor.dtype == dtype && tensor.rank == static_cast<int>(shape.size());
    for (int axis = 0; same && axis < tensor.rank; ++axis) {
      same = tensor.shape[axis] == shape.begin()[axis];
    }
    return same;
  }

  reference::Tensor tensor{};
  void* owner = nullptr;
  void (*free)(void* owner) = nullptr;
};

}  // namespace symtrace::rt::aten

extern "C" {
/// Gives null, or why it failed. The text lasts until this thread's next call.
SYMTRACE_API const char* symtrace_torch_call(const symtrace::rt::aten::Request* request);
/// Answers one of the compiler's questions, JSON for JSON. compiler/frontend/libtorch.cpp asks
/// them.
SYMTRACE_API const char* symtrace_torch_ask(const char* question);
}
