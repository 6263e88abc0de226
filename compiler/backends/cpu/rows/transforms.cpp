// The rows of runtime/kernels/fft.
#include "compiler/backends/cpu/rows/sequential.h"

namespace symtrace {

KernelRows transform_rows() {
  return {threaded_row("fft", Pattern::Fourier, "threaded::fourier")};
}

}  // namespace symtrace
