// The programs of a model as a decoder calls them, and the memory that they can reach.
#pragma once

#include <memory>

#include "runtime/tasks/folder/folder.h"
#include "runtime/tasks/scheduler/cache_memory.h"

namespace symtrace::tasks::scheduling {

/// For one thread at a time. A call that fails leaves the next one unharmed.
class Programs {
 public:
  virtual ~Programs() = default;

  virtual std::vector<Output> run(const std::string& program, const std::vector<Input>& inputs) = 0;
  /// The types and shapes that `run` would give. It reads no input's data.
  virtual std::vector<Output> query(const std::string& program,
                                    const std::vector<Input>& inputs) = 0;

  const CacheMemory& memory() const { return memory_; }

 protected:
  void keep_cache_on_gpu() { memory_ = CacheMemory(std::make_unique<GpuMemory>()); }

 private:
  CacheMemory memory_;
};

std::unique_ptr<Programs> programs_of(const Folder& folder);
/// How many scores a row of the step has.
size_t vocabulary_of(const Folder& folder);

/// The rows of a step's output, which a search may overwrite.
class ScoreRows {
 public:
  /// Fails unless the one output is f32[rows, vocabulary].
  ScoreRows(std::vector<Output> outputs, size_t rows, const CacheMemory& memory);

  std::span<float> operator[](size_t row) const { return {first_ + row * width_, width_}; }

 private:
  std::vector<Output> outputs_;
  std::unique_ptr<float[]> from_gpu_;
  float* first_ = nullptr;
  size_t width_ = 0;
};

}  // namespace symtrace::tasks::scheduling
