// The rows of runtime/kernels/scatter.
#include "compiler/backends/cpu/rows/sequential.h"

namespace symtrace {

KernelRows scatter_rows() {
  return {threaded_row("scatter", Pattern::Scatter, "threaded::scatter")};
}

}  // namespace symtrace
