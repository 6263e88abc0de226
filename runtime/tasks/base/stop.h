// Ends a call early: when it is cancelled, and when it is late.
#pragma once

#include <symtrace/symtrace.h>

#include <array>
#include <atomic>
#include <chrono>

/// A signal handler may use one, so it is free of locks.
struct symtrace_canceller {
  void cancel();

  std::atomic<bool> is_cancelled = false;
  /// The contexts that are running for its calls. A call that finds no place here is stopped only
  /// between its runs.
  std::array<std::atomic<symtrace_context*>, 32> running{};
  /// How many threads are in `cancel`, and so may still hold one of those.
  std::atomic<int> cancelling = 0;
};

namespace symtrace::tasks {

class Stop {
 public:
  using Clock = std::chrono::steady_clock;

  /// Never.
  Stop() = default;
  /// `canceller` may be null. A `timeout` of 0 seconds is none.
  Stop(symtrace_canceller* canceller, double timeout);

  /// Throws Cancelled if the call should end.
  void check() const;

  /// While it lasts, a run of the context ends when the call should.
  class Watch {
   public:
    Watch(const Stop& stop, symtrace_context* context);
    ~Watch();
    Watch(const Watch&) = delete;

   private:
    symtrace_canceller* canceller_;
    std::atomic<symtrace_context*>* place_ = nullptr;
  };

 private:
  symtrace_canceller* canceller_ = nullptr;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace symtrace::tasks
