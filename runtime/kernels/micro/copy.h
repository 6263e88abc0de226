// Copies operands of any strides and type into the dense rows that tiles read.
#pragma once

#include "runtime/kernels/operands.h"
#include "runtime/simd/vector.h"

namespace symtrace::rt {

/// Like `load`, but weights stored as i8 become floats.
template <class Storage, class Count = AllLanes>
auto load_floats(const Storage* from, Count count = {}) {
  if constexpr (std::is_same_v<Storage, int8_t>) {
    return __builtin_convertvector(load_extended(from, count), Floats);
  } else {
    return load(from, count);
  }
}

/// A [rows, columns] window of an operand, which starts `offset` elements in.
struct Window {
  const Strided& operand;
  int64_t offset;
  int64_t row_step;
  int64_t column_step;
  int64_t rows;
  int64_t columns;
};

/// To rows that are `to_step` apart, with each element multiplied by `scale`. The operand is f32,
/// bf16 or f16.
void widen_rows(float* to, int64_t to_step, const Window& from, float scale = 1);
/// The same for f64.
void widen_rows(double* to, int64_t to_step, const Window& from);

/// Calls `function` with a value of f32's, bf16's or f16's storage type.
template <class Function>
void with_float_type(DType dtype, Function function) {
  if (dtype == DType::F32) {
    function(float{});
  } else if (dtype == DType::BF16) {
    function(BFloat16{});
  } else {
    function(Float16{});
  }
}

}  // namespace symtrace::rt
