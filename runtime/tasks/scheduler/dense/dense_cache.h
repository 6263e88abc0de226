// The arrays that the dense step reads a row of for each text: its own keys and values, and those
// of its source.
#pragma once

#include "runtime/tasks/scheduler/dense/layout.h"
#include "runtime/tasks/scheduler/programs.h"

namespace symtrace::tasks::scheduling {

/// Arrays of f32[rows, heads, capacity, width].
class DenseCache {
 public:
  DenseCache(const CacheMemory& memory, const DenseLayout& layout);

  size_t capacity() const { return capacity_; }
  size_t bytes() const;
  /// Keeps the first `kept_columns` of the first `kept_rows`. It reuses the memory where it can.
  void reshape(size_t most_rows, size_t capacity, size_t kept_rows, size_t kept_columns);
  void copy(size_t to_row, size_t from_row, size_t first_column, size_t end_column);
  void add_arguments(size_t rows, std::vector<Input>& inputs);

 private:
  struct Array {
    size_t heads;
    size_t width_bytes;
    std::array<int64_t, 4> shape;
    CacheMemory::Block block;
  };

  const CacheMemory* memory_;
  std::vector<Array> arrays_;
  size_t capacity_ = 0;
};

/// What the program "encode" gave.
class SourceRows {
 public:
  /// `spare` is used if it is large enough.
  SourceRows(const CacheMemory& memory, size_t most_rows, CacheMemory::Block spare)
      : memory_(memory), most_rows_(most_rows), block_(std::move(spare)) {}
  CacheMemory::Block spare() && { return std::move(block_); }

  /// Makes the outputs the `count` rows from `first_row` on. If they are all, they are not copied.
  void put(size_t first_row, size_t count, std::shared_ptr<std::vector<Output>> outputs);
  void copy(size_t to_row, size_t from_row);
  void add_arguments(size_t rows, std::vector<Input>& inputs);

 private:
  struct Array {
    DLDataType type;
    std::vector<int64_t> shape;
    size_t row_bytes;
    std::byte* data;
  };

  void lay_out(const std::vector<Output>& outputs, bool adopts);

  const CacheMemory& memory_;
  size_t most_rows_;
  std::vector<Array> arrays_;
  CacheMemory::Block block_;
  std::shared_ptr<std::vector<Output>> adopted_;
};

/// The bytes of one index of the first axis.
size_t row_bytes_of(const Output& output);

}  // namespace symtrace::tasks::scheduling
