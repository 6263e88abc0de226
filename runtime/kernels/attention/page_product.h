// The one product that both halves of a paged attention use: some rows, times panels of a page.
#pragma once

#include "runtime/common/pages.h"

namespace symtrace::rt {

/// A word is an f32, or a pair of 16-bit integers. A sum is an f32 or an i32, and adds its steps in
/// order.
struct PageProduct {
  const void* left;  // [rows][steps] words
  int64_t left_row_words;
  const uint8_t* panels;  // [panels][steps][kPagePanel] words, or pairs of bytes
  int64_t panel_bytes;
  int64_t steps;
  float* sums;  // [rows][panels * kPagePanel]
  int64_t sum_row_words;
  bool adds;  // to what `sums` holds
  /// What is read soon after. It is fetched at the pace that `panels` is read.
  const uint8_t* ahead;
};

using MultiplyPage = void (*)(const PageProduct& product, int64_t rows, int64_t panels);

/// With or without the CPU's extensions, the results are the same.
MultiplyPage page_multiplier(int64_t bits, bool may_use_extensions = true);

}  // namespace symtrace::rt
