// The layers that carry a matrix from each token to the next, and the slots that hold those.
#pragma once

#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// As in prim::Recurrence, with all arrays dense. The bits of a row do not depend on other
/// sequences, or on how its own was split into calls.
struct RecurrenceArguments {
  int64_t rows;
  int64_t sequences;
  int64_t slots;
  int64_t heads;
  int64_t groups;
  int64_t depth;
  int64_t width;
  const float* states;
  const int64_t* sources;
  const int64_t* starts;
  const float* queries;
  const float* keys;
  const float* values;
  const float* decays;
  /// At most one of these is not null.
  const float* rates;
  const float* strengths;
  float* result;
};

void recurrence(const Workers& workers, const RecurrenceArguments& arguments);

/// The most columns of a state that one task has, on any target.
inline constexpr int64_t kMostStateColumns = 64;

/// As in prim::StoreRows. The table is copied only if `result` lies elsewhere.
struct StoreRowsArguments {
  int64_t slots;
  int64_t count;
  int64_t width;
  const float* table;
  const float* rows;
  const int64_t* targets;
  float* result;
};

void store_rows(const Workers& workers, const StoreRowsArguments& arguments);

}  // namespace symtrace::rt
