// One kernel's tasks, shared out among threads. Each thread has a share on a cache line of its own,
// and there is nothing that all of them write.
#pragma once

#include <symtrace/symtrace.h>

#include <atomic>

#include "runtime/platform/threads.h"

namespace symtrace::rt {

/// A run of neighbouring tasks. Its thread takes them from the front, so that from one job to the
/// next it meets the same part of the data, which is still in its cache. Others take from the back.
class Share {
 public:
  static constexpr int64_t kNone = -1;

  /// The share must be over.
  void fill(uint64_t first, uint64_t end) {
    state_.store(end << kEndPlace | first, std::memory_order_release);
  }

  bool has_tasks() const { return has_tasks(state_.load()); }
  /// Once it is, it stays so until it is filled, and its thread has no part in the job.
  bool is_over() const {
    const uint64_t state = state_.load();
    return (state & kIsAtWork) == 0 && !has_tasks(state);
  }

  /// If this gives a task, the thread is at work, and the job cannot end, until it leaves.
  int64_t take_first() {
    for (uint64_t state = state_.load(); has_tasks(state);) {
      if (state_.compare_exchange_weak(state, (state + 1) | kIsAtWork)) {
        return first_of(state);
      }
    }
    return kNone;
  }

  /// For a thread that is at work on another share of the same job.
  int64_t take_last() {
    for (uint64_t state = state_.load(); has_tasks(state);) {
      if (state_.compare_exchange_weak(state, state - (uint64_t{1} << kEndPlace))) {
        return end_of(state) - 1;
      }
    }
    return kNone;
  }

  /// The share must have no tasks.
  void leave() { state_.store(0); }

 private:
  static constexpr unsigned kEndPlace = 32;
  static constexpr uint64_t kIsAtWork = uint64_t{1} << 63U;

  static int64_t first_of(uint64_t state) { return static_cast<uint32_t>(state); }
  static int64_t end_of(uint64_t state) {
    return static_cast<int64_t>((state & ~kIsAtWork) >> kEndPlace);
  }
  static bool has_tasks(uint64_t state) { return first_of(state) < end_of(state); }

  std::atomic<uint64_t> state_ = 0;
};

struct Job;

/// All that a worker watches while it is idle. Processors fetch lines in pairs.
struct alignas(128) Mailbox {
  /// For the worker: does what is left of its share, and then helps its neighbours.
  void answer();

  Share share;
  std::atomic<Job*> job = nullptr;
  int32_t rank = 0;
  /// Where each side was when it last began a job.
  std::atomic<int32_t> callers_cpu = -1;
  std::atomic<int32_t> workers_cpu = -1;
  Bed worker;  // until the share has tasks
  Bed caller;  // until the share is over
};

/// It lies on the caller's stack. The caller has rank 0.
struct Job {
  /// For the caller: does its share of tasks `first` up to `first + count`, and any other task that
  /// no worker has taken. So it never waits for a worker to wake, only for those that are at work.
  void lead(uint32_t count);

  /// Does task `index`, the rest of its share, and what it finds in others.
  void work(int32_t rank, int64_t index);
  Share& share_of(int32_t rank) { return rank == 0 ? callers_share : team[rank]->share; }
  void wake_children(int32_t rank) const;

  alignas(64) Share callers_share;
  alignas(64) symtrace_task task;
  void* closure;
  int64_t first;
  Mailbox* const* team;
  int32_t threads;
  bool has_sleepers = false;
  uint64_t callers_float_mode = 0;
};

}  // namespace symtrace::rt
