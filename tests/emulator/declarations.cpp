// Fails to compile if the runtime declares a function, a constant or a struct unlike NVIDIA's
// headers.
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <string_view>

#include "runtime/call/dnn_api.h"
#include "runtime/loader/cuda/api.h"
#include "runtime/tasks/scheduler/gpu_memory.h"

namespace {

namespace ours = symtrace::rt::cuda;
using ours::Handle;

/// An enumeration may be an int, and a pointer to anything a void*.
template <class Ours, class Theirs>
constexpr bool passes_as() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return passes_as<Target, std::remove_pointer_t<Theirs>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_integral_v<Ours> &&
           (std::is_integral_v<Theirs> || std::is_enum_v<Theirs>);
  }
}

template <class... Ours, class Status, class... Theirs>
constexpr bool agree(int (* /*declared*/)(Ours...), Status (* /*real*/)(Theirs...)) {
  return sizeof(Status) == sizeof(int) && (passes_as<Ours, Theirs>() && ...);
}

#define SPELLING(symbol) #symbol
// The headers rename a function whose plain symbol is an older version.
#define X(name, symbol, ...)                                                 \
  static_assert(agree(static_cast<int (*)(__VA_ARGS__)>(nullptr), symbol) && \
                std::string_view(#symbol) == SPELLING(symbol));
SYMTRACE_DRIVER_FUNCTIONS(X)
SYMTRACE_MEMORY_FUNCTIONS(X)
SYMTRACE_CUBLAS_FUNCTIONS(X)
SYMTRACE_CUDNN_FUNCTIONS(X)
SYMTRACE_GRAPH_FUNCTIONS(X)
#undef X

#define X(name, theirs, value) static_assert(ours::name == static_cast<int>(theirs));
SYMTRACE_CUDA_CONSTANTS(X)
#undef X

#define X(name, theirs, value) static_assert(value == CUDNN_##theirs);
SYMTRACE_GRAPH_CONSTANTS(X)
#undef X

#define X(name, theirs, value, their_type, type) \
  static_assert(value == CUDNN_ATTR_##theirs && type == CUDNN_TYPE_##their_type);
SYMTRACE_GRAPH_ATTRIBUTES(X)
#undef X

static_assert(sizeof(ours::Heuristic) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(ours::Heuristic, status) ==
              offsetof(cublasLtMatmulHeuristicResult_t, state));

}  // namespace
