// Stopping a call before its end: when it is cancelled, when it is late, and when a hook fails.
#pragma once

#include <atomic>
#include <csetjmp>

#include "runtime/common/module.h"
#include "runtime/platform/clock.h"

namespace symtrace::rt {

/// Of a context. A signal handler may change it, so it is free of locks.
enum class Occupancy : int32_t { Idle, InUse, Cancelled };

/// Whether a call should stop. Any thread may ask, and once it should, it always should.
struct StopSign {
  bool is_cancelled() const {
    return occupancy.load(std::memory_order_relaxed) == Occupancy::Cancelled;
  }
  /// The coarse clock takes a few nanoseconds to read, and is never ahead of the fine one.
  bool is_up() const {
    return is_cancelled() || (deadline != 0 && time_by(CLOCK_MONOTONIC_COARSE) >= deadline);
  }

  const std::atomic<Occupancy>& occupancy;
  int64_t deadline;  // by the monotonic clock, or 0
};

/// The Host's, for whichever call or task this thread is in.
void may_stop(void* unused);

/// A kernel's tasks, which are left out or left half done once the sign is up.
struct StoppableTasks {
  static void run(void* erased, int64_t index, int32_t worker);

  /// A copy, since other threads read it, and the call writes what lies beside its own.
  StopSign sign;
  symtrace_task task;
  void* closure;
};

struct Landing;

/// Leaves a model's code by a jump. That code has no exceptions, so a return would need a test
/// after each task of each kernel, and one that was forgotten would read a result that is half
/// made.
class Stopper {
 public:
  explicit Stopper(StopSign sign) : sign_(sign) {}

  const StopSign& sign() const { return sign_; }
  Progress* progress() { return &progress_; }
  bool has_stopped() const { return has_stopped_; }

  /// Gives the status of the model, or that of `stop`.
  symtrace_status run(const Entry& entry, const Host& host, const symtrace_value* inputs,
                      size_t input_count, symtrace_value* outputs);
  /// These are for the thread that is in `run`, while no task runs.
  void stop_if_due() {
    if (sign_.is_up()) {
      obey_sign();
    }
  }
  [[noreturn]] void stop(symtrace_status status);

 private:
  [[noreturn]] void obey_sign();

  StopSign sign_;
  Progress progress_{};
  Landing* landing_ = nullptr;
  symtrace_status status_ = SYMTRACE_OK;
  bool has_stopped_ = false;
};

}  // namespace symtrace::rt
