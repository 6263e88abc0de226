// Attention over a cache in pages, whose bytes runtime/common/pages.h describes.
#pragma once

#include "runtime/common/pages.h"
#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// [rows, heads, width], whose last stride is 1.
struct HeadRows {
  const float* data;
  int64_t strides[2];

  const float* at(int64_t row, int64_t head) const {
    return data + row * strides[0] + head * strides[1];
  }
};

/// As in prim::StoreInPages. The cache is copied only if `result` lies elsewhere.
struct StoreInPagesArguments {
  PageLayout layout;
  int64_t rows;
  int64_t key_heads;
  HeadRows key;
  HeadRows value;
  const int64_t* slots;
  int64_t page_count;
  const uint8_t* cache;
  uint8_t* result;
};

void store_in_pages(const Workers& workers, const StoreInPagesArguments& arguments);

/// As in prim::PagedAttention. A row's bits depend on no other row.
struct PagedAttentionArguments {
  PageLayout layout;
  int64_t rows;
  int64_t heads;
  int64_t key_heads;
  HeadRows query;
  const uint8_t* cache;
  int64_t page_count;
  const int64_t* pages;  // [sequence_count, width]
  int64_t sequence_count;
  int64_t width;
  const int64_t* sequences;
  const int64_t* firsts;
  const int64_t* lasts;
  const float* sinks;  // may be null
  float scale;
  float cap;
  float* result;
};

void paged_attention(const Workers& workers, const PagedAttentionArguments& arguments);

/// The positions of a segment have a softmax of their own, and a query's segments are merged in
/// order. This fixes every sum, however the work is divided.
inline constexpr int64_t kSegmentPages = 4;
inline constexpr int64_t kSegmentTokens = kSegmentPages * kPageTokens;
/// The queries of one key head that a task has at most, and those whose scores it holds at once.
inline constexpr int64_t kTaskQueries = 96;
inline constexpr int64_t kBatchQueries = 24;
/// How many results of one segment for one query can wait for another thread to merge them.
inline constexpr int64_t kMostPartials = 4096;
inline constexpr int64_t kPagedTaskBytes = 64;

/// For each worker. It is linear in `queries`, the rows times the heads.
constexpr int64_t paged_scratch_bytes(const PageLayout& layout, int64_t queries) {
  constexpr int64_t kSlack = 4096;  // for alignment
  const int64_t partial = 4 * (layout.padded_value_width() + kPagePanel);
  return (kMostPartials + kTaskQueries + kBatchQueries) * partial +
         kTaskQueries * 4 * (layout.key_width + kPagePanel) + kBatchQueries * 6 * kSegmentTokens +
         (kMostPartials + queries) * kPagedTaskBytes + kSlack;
}

}  // namespace symtrace::rt
