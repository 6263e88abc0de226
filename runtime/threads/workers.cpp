#include "runtime/threads/workers.h"

namespace symtrace::rt {

void run_loops(const Workers& workers, LoopKernel kernel, const void* arguments, int64_t units,
               double work) {
  constexpr double kBrief = 16384;  // not worth asking whether to stop
  if (units == 0) {
    return;
  }
  if (work < kBrief) {
    return kernel(arguments, 0, units);
  }
  const int64_t share = ceil_div(units, workers.parts(units, work));
  workers.run(workers.useful(work), ceil_div(units, share), [&](int64_t task, void* /*scratch*/) {
    kernel(arguments, task * share, smaller(units, (task + 1) * share));
  });
}

}  // namespace symtrace::rt
