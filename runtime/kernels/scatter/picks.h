// The part of a scatter that is the same for every type: where each value goes, and on which
// thread.
#pragma once

#include "runtime/kernels/scatter/scatter.h"

namespace symtrace::rt {

/// Some rows of `width` neighbouring values, by their places in elements.
struct Picks {
  static constexpr int64_t kMost = 256;

  alignas(kAlignment) int64_t to[kMost];
  alignas(kAlignment) int64_t from[kMost];
  alignas(kAlignment) int64_t weight[kMost];
  int64_t count;
  int64_t width;
  /// Whether a row is one value, repeated.
  bool repeats;
};

/// Neighbouring indices, with no weights. The other fields are places and steps, in elements.
struct IndexedLine {
  const int64_t* indices;
  int64_t count;
  int64_t to;
  int64_t from;
  int64_t from_step;
};

struct ScatterKernel {
  int64_t element_bytes;
  void (*combine)(const ScatterArguments& arguments, const Picks& picks);
  /// The commonest case, in one pass.
  void (*combine_line)(const ScatterArguments& arguments, IndexedLine line);
};

void run_scatter(const Workers& workers, const ScatterArguments& arguments, ScatterKernel kernel);

}  // namespace symtrace::rt
