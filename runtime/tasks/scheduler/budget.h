// How much memory a decoder's keys and values may take.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/tasks/scheduler/gpu_memory.h"

namespace symtrace::tasks::scheduling {

struct Budget {
  /// 0 is the default: half of the memory that the process may use, and an eighth at ease.
  /// With a GPU, that is the memory that is free there.
  static Budget of(int64_t cache_bytes, const GpuMemory* gpu = nullptr);

  /// Refuses a request that needs more than `bytes` for so many tokens in each of its lines.
  void check(double needed_bytes, size_t tokens, size_t lines) const;

  /// The most, ever.
  size_t bytes = 0;
  /// The cache grows past this only for requests that could not run otherwise.
  size_t easy_bytes = 0;
  /// A budget that the user gave refuses at once a text that might outgrow it. The default lets it
  /// run until it does, since few texts come near their limit.
  bool is_given = false;
};

}  // namespace symtrace::tasks::scheduling
