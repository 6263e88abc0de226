// Embedding bags: combines rows of a table without storing them first.
#pragma once

#include "runtime/common/functions.h"
#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// Bag b combines the rows that the indices from `bounds[b]` up to `bounds[b + 1]` name, in that
/// order. An empty one gives zeros. Indices and bounds out of range are clamped.
template <class Storage>
struct BagArguments {
  Computed<Storage>* result;
  const Storage* table;
  const int64_t* indices;
  const int64_t* bounds;
  const Computed<Storage>* weights;  // one for each index; may be null
  int64_t entries;
  int64_t width;
  int64_t index_count;
  int64_t bags;
};

/// For the floating-point types, with Sum and Max.
template <class Storage, Combiner kHow>
void bag(const Workers& workers, const BagArguments<Storage>& arguments);

}  // namespace symtrace::rt
