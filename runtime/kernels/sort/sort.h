// Sorting and selecting within rows, and searching sorted ones.
#pragma once

#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// Gives `count` places of each row's stable order, from `first` on. NaN is the greatest value.
template <class Storage>
struct SortArguments {
  Storage* values;     // may be null
  int64_t* positions;  // may be null
  const Storage* input;
  int64_t rows;
  int64_t length;
  int64_t first;
  int64_t count;
  bool descending;
};

/// A worker's scratch holds kFixed bytes, and kPerElement keys for each element of a row. A key
/// takes 8 bytes if an element does, or if a row is longer than kLongestNarrow, and otherwise 4.
struct SortScratch {
  static constexpr int64_t kFixed = 20480;
  static constexpr int64_t kPerElement = 5;
  static constexpr int64_t kLongestNarrow = INT32_MAX - 64;
};

/// For every element type.
template <class Storage>
void sort(const Workers& workers, const SortArguments<Storage>& arguments);

/// Each row of `values` is looked up in that row of `sorted`.
template <class T>
struct SearchArguments {
  int64_t* result;
  const T* sorted;
  const T* values;
  int64_t rows;
  int64_t length;
  int64_t count;  // of values in a row
  bool counts_equal;
};

/// For float, double and the integers. It probes where PyTorch does, so the two agree even on a
/// sequence that is not sorted.
template <class T>
void search(const Workers& workers, const SearchArguments<T>& arguments);

}  // namespace symtrace::rt
