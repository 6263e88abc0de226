// A product whose right factor each sequence picks for itself, as an adapter's does.
#pragma once

#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// As in prim::PickedMatMul, with all arrays dense. It takes the scratch of a packed product.
struct PickedProductArguments {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t sequences;
  int64_t pool_size;
  const float* left;
  const float* pool;
  const int64_t* starts;
  const int64_t* picks;
  float* result;
};

void picked_product(const Workers& workers, const PickedProductArguments& arguments);

}  // namespace symtrace::rt
