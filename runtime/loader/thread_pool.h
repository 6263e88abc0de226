// Runs jobs on the process's one pool of worker threads.
#pragma once

#include "runtime/loader/seats.h"
#include "runtime/loader/stop.h"

namespace symtrace::rt {

/// The workers that one caller has, from its first job to the end of its call. They keep their
/// ranks. The team grows to its widest job, but before each job it makes room for other callers:
/// each may have an equal part of the CPUs, and whatever the others leave.
class Team {
 public:
  /// Of up to `limit` threads, the caller's included. Null `seats` are those of the process.
  explicit Team(int32_t limit, Seats* seats = nullptr) : seats_(seats), limit_(limit) {
    members_[0] = nullptr;
  }
  ~Team() {
    if (granted_.callers != 0) {
      resize({});
    }
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  /// Runs tasks 0 to count - 1 on the caller and up to `threads - 1` workers. Once the `sign` is
  /// up, tasks that have not started may be left out.
  void run(int32_t threads, int64_t count, symtrace_task task, void* closure,
           const StopSign* sign = nullptr) noexcept;

  int32_t size() const { return size_; }

 private:
  void take_fair_part();
  void resize(Seats::Load granted);

  Seats* seats_;
  const int32_t limit_;
  int32_t wanted_ = 1;
  int32_t size_ = 1;  // less than what is granted if the system has no more threads to give
  Seats::Load granted_;
  Seats::Load seen_;
  /// Workers read this, so it shares no line with what the caller writes.
  alignas(64) Mailbox* members_[kMostThreads];
};

/// One job, by a team of its own.
inline void pool_parallel_for(int32_t threads, int64_t count, symtrace_task task, void* closure) {
  Team(threads).run(threads, count, task, closure);
}

}  // namespace symtrace::rt
