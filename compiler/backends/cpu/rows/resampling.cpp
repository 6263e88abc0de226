// The rows of runtime/kernels/pool.
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"

namespace symtrace {

KernelRows resampling_rows() {
  return {};
}

}  // namespace symtrace
