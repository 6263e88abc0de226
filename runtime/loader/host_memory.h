// Where a context's memory on the host comes from: the caller's hooks, or the system.
#pragma once

#include <symtrace/symtrace.h>

#include "runtime/loader/block_cache.h"

namespace symtrace::rt {

struct Allocator {
  /// Leaves null in `memory` if there is none.
  symtrace_status take(size_t bytes, void** memory) const;
  /// A failure of the hook is only recorded as the last error, since the work is done by then.
  void give_back(void* memory) const;

  void* user;
  /// Both are null for the system's.
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*deallocate)(void* user, void* memory);
};

struct HostMemory {
  explicit HostMemory(const symtrace_context_options& options);

  bool is_systems() const { return allocator.allocate == nullptr; }
  symtrace_status allocate(int64_t bytes, const char* purpose, void** memory) const;

  Allocator allocator;
  /// For large outputs, unless the caller allocates.
  std::shared_ptr<BlockCache> pool;
};

}  // namespace symtrace::rt
