// The threads of one call, as kernels see them.
#pragma once

#include "runtime/common/module.h"
#include "runtime/common/sizes.h"
#include "runtime/common/stop_point.h"

namespace symtrace::rt {

class Workers {
 public:
  /// `scratch` holds `scratch_bytes` for each of the host's workers.
  Workers(const Host& host, void* scratch, int64_t scratch_bytes)
      : host_(host),
        scratch_(static_cast<char*>(scratch)),
        scratch_bytes_(scratch_bytes),
        count_(host.workers) {}

  int64_t count() const { return count_; }
  /// Of the worker that was given `scratch`.
  int64_t index_of(const void* scratch) const {
    return (static_cast<const char*>(scratch) - scratch_) / scratch_bytes_;
  }
  /// Just that worker, for a kernel that runs inside a task.
  Workers alone(void* scratch) const {
    Workers one(host_, scratch, scratch_bytes_);
    one.count_ = 1;
    return one;
  }

  /// How many threads are worth waking for `work` simple operations on single elements.
  int64_t useful(double work) const {
    // Handing work over costs about a microsecond, and moves the data to another core's cache.
    constexpr double kLeastShare = 65536;
    return static_cast<int64_t>(
        larger_real(1, smaller_real(work / kLeastShare, static_cast<double>(count_))));
  }

  /// Into how many tasks to cut `units`, which cost `work` in all.
  int64_t parts(int64_t units, double work) const {
    // Several for each thread, so that one that starts late does not hold up the rest.
    constexpr int64_t kTasksPerThread = 4;
    const int64_t threads = useful(work);
    return smaller(units, briefly(threads == 1 ? 1 : threads * kTasksPerThread, work));
  }

  /// At least so many `tasks`, and more if each would take over a few milliseconds. A call stops
  /// between tasks, or at a `stop_point` of one that cannot be cut.
  int64_t briefly(int64_t tasks, double work) const {
    constexpr double kLargestShare = 1 << 22;
    const auto least = static_cast<int64_t>(smaller_real(work / kLargestShare, 1e9));
    return least <= tasks ? tasks : larger(tasks, least / count_ * count_);
  }

  /// Calls `task(index, scratch)` for each index below `count`, in parallel if `threads` is not 1.
  /// It may not return, as Host::may_stop says.
  template <class Task>
  void run(int64_t threads, int64_t count, const Task& task) const {
    if (threads == 1 || count <= 1) {
      for (int64_t index = 0; index < count; ++index) {
        if (host_.may_stop != nullptr) {
          host_.may_stop(host_.self);
        }
        task(index, scratch_);
      }
      return;
    }
    struct Closure {
      const Workers& workers;
      const Task& task;
    } closure{*this, task};
    const auto call = [](void* erased, int64_t index, int32_t worker) {
      const auto& self = *static_cast<Closure*>(erased);
      self.task(index, self.workers.scratch_ + worker * self.workers.scratch_bytes_);
    };
    host_.parallel_for(host_.self, count, call, &closure);
  }

 private:
  const Host& host_;
  char* scratch_;
  int64_t scratch_bytes_;
  int64_t count_;
};

/// A generated loop nest, which does units `first` up to `last` of its work.
using LoopKernel = void (*)(const void* arguments, int64_t first, int64_t last);

/// Splits `units`, which cost `work` in all, among the workers.
void run_loops(const Workers& workers, LoopKernel kernel, const void* arguments, int64_t units,
               double work);

/// The same for a function of one unit.
template <class Unit>
void for_each_unit(const Workers& workers, int64_t units, double work, const Unit& unit) {
  const LoopKernel kernel = [](const void* erased, int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) {
      (*static_cast<const Unit*>(erased))(index);
    }
  };
  run_loops(workers, kernel, &unit, units, work);
}

}  // namespace symtrace::rt
