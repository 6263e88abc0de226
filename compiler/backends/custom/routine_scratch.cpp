// Each figure follows what its routine, under runtime/kernels/linalg, takes.
#include "compiler/backends/custom/routine_scratch.h"

#include "compiler/trace/routines.h"
#include "runtime/kernels/gemm/gemm.h"

namespace symtrace {
namespace {

/// Of f64, with padded rows.
Expr matrix_bytes(Expr rows, Expr columns) {
  return 8 * rows * (columns + 16);
}

/// Sixteen sweeps of a sine and a cosine for each of two sides, and a few vectors.
Expr iteration_bytes(Expr order) {
  return matrix_bytes(72, order);
}

Expr factorisation_bytes(std::string_view name, const Trace& trace, const Operation& operation) {
  const Shape given = sublist(trace.type(operation.operands[0]).shape, -2);
  const Expr order = min(given[0], given[1]);
  const Expr length = max(given[0], given[1]);
  if (name == "qr") {
    return matrix_bytes(given[1] + order, given[0]);
  }
  if (name == "reflect") {
    return matrix_bytes(order + trace.type(operation.results[0]).shape.back(), given[0]);
  }
  if (name == "symmetric_eigen") {
    return matrix_bytes(2 * order, order) + iteration_bytes(order);
  }
  const Shape& wanted = operation.as<prim::External>()->scalars;
  const Expr sums = ceil_div(order, 64) + 1;
  return matrix_bytes(order + max(order, max(wanted[0], wanted[1])) + sums, length) +
         matrix_bytes(2 * order, order) + iteration_bytes(order);
}

}  // namespace

Expr routine_scratch(const Trace& trace, const Operation& operation) {
  const std::string name = routine_of(operation).value_or("");
  constexpr int64_t kProductBytes = 2 * rt::kProductScratchBytes;
  if (name == "lu" || name == "cholesky") {
    const Expr rows = sublist(trace.type(operation.operands[0]).shape, -2)[0];
    return max(kProductBytes, matrix_bytes(8, rows));
  }
  if (name == "solve_triangle" || name == "solve_lower") {
    return kProductBytes;
  }
  return name == "qr" || name == "reflect" || name == "symmetric_eigen" || name == "svd"
             ? factorisation_bytes(name, trace, operation)
             : 0;
}

}  // namespace symtrace
