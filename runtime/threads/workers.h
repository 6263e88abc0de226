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

  /// The data caches that one worker has to itself, on the machine that runs the call. They may
  /// differ with the number of threads, so they must change no result.
  int64_t l1_bytes() const { return host_.l1_bytes > 0 ? host_.l1_bytes : kCommonL1Bytes; }
  int64_t l2_bytes() const { return host_.l2_bytes > 0 ? host_.l2_bytes : kCommonL2Bytes; }

  /// How many threads are worth waking for `work` simple operations on single elements.
  int64_t useful(double work) const;

  /// Into how many tasks to cut `units`, which cost `work` in all.
  int64_t parts(int64_t units, double work) const;

  /// At least so many `tasks`, and more if each would take over a few milliseconds. A call stops
  /// between tasks, or at a `stop_point` of one that cannot be cut.
  int64_t briefly(int64_t tasks, double work) const;

  /// Calls `task(index, scratch)` for each index below `count`, on up to so many `threads`. Each
  /// starts on its own run of neighbouring tasks, which is the same in the next job of as many.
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
      const Task& task;
      char* scratch;
      int64_t scratch_bytes;
    } closure{task, scratch_, scratch_bytes_};
    const auto call = [](void* erased, int64_t index, int32_t worker) {
      const auto& self = *static_cast<Closure*>(erased);
      self.task(index, self.scratch + worker * self.scratch_bytes);
    };
    share_out(threads, count, call, &closure);
  }

 private:
  static constexpr int64_t kCommonL1Bytes = 32 << 10;
  static constexpr int64_t kCommonL2Bytes = 512 << 10;

  void share_out(int64_t threads, int64_t count, symtrace_task task, void* closure) const;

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
