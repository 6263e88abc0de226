// The rows of runtime/kernels/sort.
#include "compiler/backends/cpu/rows/sequential.h"

namespace symtrace {

KernelRows ordering_rows() {
  return {threaded_row("sort", Pattern::Sort, "threaded::argsort"),
          threaded_row("scan", Pattern::Scan, "threaded::scan"),
          threaded_row("true_positions", Pattern::TruePositions, "threaded::true_positions")};
}

}  // namespace symtrace
