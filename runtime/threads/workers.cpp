#include "runtime/threads/workers.h"

namespace symtrace::rt {

int64_t Workers::useful(double work) const {
  // A job costs about a microsecond, and moves the data to another core's cache. Each further
  // worker adds little to that, since all are told at once.
  constexpr double kLeastForTwo = 131072;
  constexpr double kForEachFurther = 16384;
  const double threads = work >= kLeastForTwo ? 2 + (work - kLeastForTwo) / kForEachFurther : 1;
  return static_cast<int64_t>(smaller_real(threads, static_cast<double>(count_)));
}

int64_t Workers::parts(int64_t units, double work) const {
  // Several for each thread, so that one that starts late does not hold up the rest.
  constexpr int64_t kTasksPerThread = 4;
  const int64_t threads = useful(work);
  return smaller(units, briefly(threads == 1 ? 1 : threads * kTasksPerThread, work));
}

int64_t Workers::briefly(int64_t tasks, double work) const {
  constexpr double kLargestShare = 1 << 22;
  const auto least = static_cast<int64_t>(smaller_real(work / kLargestShare, 1e9));
  return least <= tasks ? tasks : larger(tasks, least / count_ * count_);
}

void Workers::share_out(int64_t threads, int64_t count, symtrace_task task, void* closure) const {
  if (host_.run_job == nullptr) {
    return host_.parallel_for(host_.self, count, task, closure);
  }
  host_.run_job(host_.self, static_cast<int32_t>(smaller(threads, count_)), count, task, closure);
}

void run_loops(const Workers& workers, LoopKernel kernel, const void* arguments, int64_t units,
               double work) {
  constexpr double kBrief = 16384;  // not worth asking whether to stop
  if (units == 0) {
    return;
  }
  if (work < kBrief) {
    return kernel(arguments, 0, units);
  }
  // The longer tasks are spread among the others, so that each thread's run has the same work.
  const int64_t tasks = workers.parts(units, work);
  const int64_t each = units / tasks;
  const int64_t rest = units % tasks;
  const auto start = [=](int64_t task) { return task * each + task * rest / tasks; };
  workers.run(workers.useful(work), tasks, [=](int64_t task, void* /*scratch*/) {
    kernel(arguments, start(task), start(task + 1));
  });
}

}  // namespace symtrace::rt
