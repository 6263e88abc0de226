#include "runtime/threads/workers.h"

namespace symtrace::rt {

void run_loops(const Workers& workers, LoopKernel kernel, const void* arguments, int64_t units,
               double work) {
  // Several tasks for each thread, so that one that starts late does not hold up the rest.
  constexpr int64_t kTasksPerThread = 4;
  if (units == 0) {
    return;
  }
  const int64_t threads = workers.useful(work);
  if (threads == 1) {
    return kernel(arguments, 0, units);
  }
  const int64_t share = ceil_div(units, threads * kTasksPerThread);
  workers.run(threads, ceil_div(units, share), [&](int64_t task, void* /*scratch*/) {
    kernel(arguments, task * share, smaller(units, (task + 1) * share));
  });
}

}  // namespace symtrace::rt
