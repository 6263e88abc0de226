// The process's one pool of worker threads.
#pragma once

#include "runtime/loader/stop.h"

namespace symtrace::rt {

/// Runs tasks 0 to count - 1 on the caller and up to `threads - 1` workers. While the pool serves
/// one caller, others do their own tasks alone, so the cores are never oversubscribed by workers.
/// Once the `sign` is up, tasks that have not started may be left out.
void pool_parallel_for(int32_t threads, int64_t count, symtrace_task task, void* closure,
                       const StopSign* sign = nullptr) noexcept;

}  // namespace symtrace::rt
