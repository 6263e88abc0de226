// The one array in which a step finds the adapters of all its texts.
#pragma once

#include <map>

#include "runtime/tasks/base/givens.h"
#include "runtime/tasks/scheduler/cache_memory.h"

namespace symtrace::tasks::scheduling {

class AdapterPool {
 public:
  /// Copies in those that it lacks, and adds the step's picks and pool. `adapters` has that of each
  /// sequence, or null.
  void add_arguments(const CacheMemory& memory, std::span<const Adapter* const> adapters,
                     size_t products, std::vector<Input>& inputs);

 private:
  void hold(const CacheMemory& memory, std::span<const Adapter* const> adapters);

  CacheMemory::Block block_;
  std::array<int64_t, 1> capacity_{};
  size_t used_ = 0;
  /// By serial.
  std::map<uint32_t, size_t> firsts_;
  std::vector<int64_t> picks_;
};

}  // namespace symtrace::tasks::scheduling
