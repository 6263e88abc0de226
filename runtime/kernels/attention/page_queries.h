// Some queries that share a sequence and a key head, as one task of a paged attention holds them.
#pragma once

#include "runtime/kernels/attention/page_product.h"
#include "runtime/kernels/attention/paged.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt {

/// From `begin` up to `end`.
struct Span {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  bool is_empty() const { return end <= begin; }
  Span within(Span other) const { return {larger(begin, other.begin), smaller(end, other.end)}; }
  Span joined(Span other) const { return {smaller(begin, other.begin), larger(end, other.end)}; }
  /// The blocks of `size` that it touches.
  Span blocks(int64_t size) const { return {begin / size, (end + size - 1) / size}; }
  /// The part in one such block, counted from the block's start.
  Span in_block(int64_t block, int64_t size) const {
    return Span{begin - block * size, end - block * size}.within({0, size});
  }
};

/// The positions that a row sees. There is always one, and all have pages.
inline Span seen_by(const PagedAttentionArguments& a, int64_t row) {
  const int64_t end = clamped_index(a.lasts[row], a.width * kPageTokens) + 1;
  return {clamped_index(a.firsts[row], end), end};
}

/// What one query has got from some positions. The weighted sum of their values follows it.
struct alignas(4 * kPagePanel) Partial {
  float most;   // of the scores
  float total;  // of the weights, in which that score counts 1
  float unit;   // of the weighted sum
  /// In the first of some that several tasks fill: how many of the tasks have not finished.
  int32_t pending;

  float* sums() { return reinterpret_cast<float*>(this + 1); }
};

/// Partial results, one after another.
struct Partials {
  Partial* first;
  int64_t step;

  static int64_t step_for(const PageLayout& layout) {
    return 1 + layout.padded_value_width() / kPagePanel;
  }
  Partial& operator[](int64_t index) const { return first[index * step]; }
  Partials from(int64_t index) const { return {first + index * step, step}; }
};

/// The arrays of one worker.
struct QueryMemory {
  QueryMemory(const PageLayout& layout, Scratch& scratch);

  float* scores;     // [kBatchQueries][kSegmentTokens]
  int16_t* weights;  // the same
  Partials latest;   // [kBatchQueries]
  Partials merged;   // [kTaskQueries]
  Span* seen;        // [kTaskQueries]
  float* units;      // [kTaskQueries], of the scores
  int64_t query_words;
  float* queries;  // [kTaskQueries][query_words], as the product reads them
};

class PageQueries {
 public:
  /// `queries` counts through the heads of the group, and then through the rows.
  PageQueries(const PagedAttentionArguments& arguments, Span queries, int64_t key_head,
              Scratch scratch);

  /// Writes the results, from all the `segments` that the queries see.
  void attend(Span segments) const;
  /// Leaves the results of only some segments in `partials`, [segments][queries].
  void attend_partly(Span segments, Partials partials) const;
  /// Writes the results, once `partials` has those of all the segments.
  void merge_all(Span segments, Partials partials) const;

 private:
  struct Segment;

  int64_t row_of(int64_t query) const { return (first_ + query) / group_; }
  int64_t head_of(int64_t query) const { return key_head_ * group_ + (first_ + query) % group_; }
  void take_query(int64_t query) const;
  Segment segment_at(int64_t index, bool has_next) const;
  void attend_batch(const Segment& segment, Span batch, Partials results) const;
  void multiply_keys(const Segment& segment, Span batch, Span positions) const;
  void weigh(const Segment& segment, Span batch, Partials results) const;
  void add_values(const Segment& segment, Span rows, Span positions, Partials results,
                  bool adds) const;
  void start_merging() const;
  void merge(int64_t segment, Span queries, Partials latest) const;
  void finish() const;

  const PagedAttentionArguments& a_;
  int64_t first_;
  int64_t count_;
  int64_t key_head_;
  int64_t group_;
  bool is_narrow_;
  MultiplyPage multiply_;
  QueryMemory memory_;
};

}  // namespace symtrace::rt
