/* The C interface of a library of custom operators, for `symtracec --ops`.
 *
 * Such a library links to nothing of symtrace's. symtracec loads it to read its table, and the
 * compiled model links to it and calls its kernels. */
#ifndef SYMTRACE_OPS_H_
#define SYMTRACE_OPS_H_

#include <symtrace/symtrace.h>

#define SYMTRACE_OPS_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

/* Computes an operator. Gives NULL, or why it refuses, as text that outlives the call. It may be
 * called from several threads at once, and may neither throw nor longjmp.
 *
 * `arguments` has a value for each of the operator's `parameters`, or one for each item of a list.
 * `results` has the sizes and types that the export records, and uninitialised memory. All tensors
 * are dense and row-major, with NULL strides, and no result overlaps anything else. */
typedef const char* symtrace_kernel(const symtrace_value* arguments, size_t argument_count,
                                    const DLTensor* results, size_t result_count);

typedef struct symtrace_operator {
  /* As in PyTorch: "mylib::blur", or "mylib::blur.overload". */
  const char* name;
  /* The names in its schema, as in "x, out!, radius=2". An export leaves out an argument that has
   * its default, so a default that is a number, True or False must be repeated here; any other
   * that is left out is None. A "!" marks a tensor that the kernel writes to. */
  const char* parameters;
  /* The name under which the library exports the symtrace_kernel. */
  const char* kernel;
  /* NULL, or conditions in Python's syntax with ";" between them. They may use a number that is an
   * argument, and a tensor's `x.shape[1]`, `x.ndim`, `x.numel()` and `x.dtype`, which is one of
   * `f32`, `i64` and so on. The model checks them before it computes. */
  const char* checks;
} symtrace_operator;

typedef struct symtrace_operator_table {
  int32_t version; /* SYMTRACE_OPS_VERSION */
  size_t count;
  const symtrace_operator* operators;
} symtrace_operator_table;

/* NOLINTEND(modernize-use-using) */

/* The library defines this. */
SYMTRACE_API const symtrace_operator_table* symtrace_operators(void);

#ifdef __cplusplus
}
#endif

#endif
