// Fetches the rows of one head before they are copied. They lie a whole model's width apart, mostly
// in another core's cache or in memory, and the processor does not see them coming.
#pragma once

#include "runtime/kernels/operands.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {

class UpcomingRows {
 public:
  /// Forgets the rest. The next rows are to be fetched in so many turns.
  void restart(int64_t turns) {
    turns_ = turns;
    count_ = 0;
  }

  /// `operand` is [batch, heads, length, width]. At most five may be added.
  void add(const Strided& operand, int64_t offset, int64_t rows, int64_t width) {
    const int64_t size = size_of(operand.dtype);
    if (operand.strides[3] == 1) {
      operands_[count_++] = {static_cast<const char*>(operand.data) + offset * size,
                             operand.strides[2] * size, width * size, rows, ceil_div(rows, turns_)};
    }
  }

  void fetch_some() {
    for (Rows* rows = operands_; rows != operands_ + count_; ++rows) {
      for (int64_t done = 0; done < rows->each_turn && rows->left > 0; ++done, --rows->left) {
        for (int64_t at = 0; at < rows->bytes; at += kAlignment) {
          prefetch_to_second_level(rows->next + at);
        }
        rows->next += rows->step;
      }
    }
  }

 private:
  struct Rows {
    const char* next;
    int64_t step;
    int64_t bytes;
    int64_t left;
    int64_t each_turn;
  };

  Rows operands_[5];
  int64_t count_ = 0;
  int64_t turns_ = 1;
};

}  // namespace symtrace::rt
