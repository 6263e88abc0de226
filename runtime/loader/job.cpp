#include "runtime/loader/job.h"

#include <algorithm>

#include "runtime/platform/clock.h"
#include "runtime/platform/processor.h"

namespace symtrace::rt {
namespace {

/// A task reaches its arguments through a chain of closures, which lie above the job on the
/// caller's stack. Each link would wait for the caller's cache in turn.
void prefetch_closures(const Job* job) {
  constexpr int kLines = 8;
  for (int line = 1; line <= kLines; ++line) {
    __builtin_prefetch(reinterpret_cast<const char*>(job) + 64 * line);
  }
}

}  // namespace

void Mailbox::answer() {
  prefetch_closures(job.load(std::memory_order_relaxed));
  const int64_t index = share.take_first();
  if (index == Share::kNone) {
    return;
  }
  workers_cpu.store(sched_getcpu(), std::memory_order_relaxed);
  Job& joined = *job.load(std::memory_order_relaxed);
  joined.wake_children(rank);
  if (float_mode() != joined.callers_float_mode) {
    set_float_mode(joined.callers_float_mode);
  }
  joined.work(rank, index);
  share.leave();
  caller.wake();
}

void Job::lead(uint32_t count) {
  callers_float_mode = float_mode();
  for (int32_t rank = 1; rank < threads; ++rank) {
    has_sleepers |= team[rank]->worker.is_taken();
  }
  const auto bound = [&](uint32_t rank) { return (count * rank + threads - 1) / threads; };
  const int cpu = sched_getcpu();
  callers_share.fill(0, bound(1));
  // From the last, so that a worker never wakes another to an empty share.
  for (int32_t rank = threads - 1; rank > 0; --rank) {
    Mailbox& mailbox = *team[rank];
    mailbox.job.store(this, std::memory_order_relaxed);
    mailbox.rank = rank;
    mailbox.callers_cpu.store(cpu, std::memory_order_relaxed);
    mailbox.share.fill(bound(rank), bound(rank + 1));
  }
  const int64_t index = callers_share.take_first();  // which is the barrier that `wake` needs
  wake_children(0);
  for (int32_t rank = 1; rank < threads && !has_sleepers; ++rank) {
    team[rank]->worker.wake();  // it may have fallen asleep just now
  }
  work(0, index);
}

/// Waking a thread takes microseconds, so it is done down a tree.
[[gnu::noinline]] void Job::wake_children(int32_t rank) const {
  const int32_t end = has_sleepers ? std::min(2 * rank + 3, threads) : 0;
  for (int32_t child = 2 * rank + 1; child < end; ++child) {
    team[child]->worker.wake();
  }
}

void Job::work(int32_t rank, int64_t index) {
  constexpr int32_t kNear = 4;
  constexpr int64_t kNanosecondsWorthALook = 500;
  const bool may_skip = rank != 0 && threads > kNear;
  const int64_t began = may_skip ? time_by(CLOCK_MONOTONIC) : 0;
  for (Share& own = share_of(rank); index != Share::kNone; index = own.take_first()) {
    // A worker starts after the caller, and tends to end the job. It should not then have to wait
    // to learn that its neighbour has nothing left.
    if (rank != 0 && (rank ^ 1) < threads && !own.has_tasks()) {
      __builtin_prefetch(&share_of(rank ^ 1));
    }
    task(closure, first + index, rank);
  }
  // Near ranks share a cache, so they come first. A look at a share takes the line from its thread,
  // so after short work only one is tried at each further power of two.
  const bool skips =
      may_skip && time_by(CLOCK_MONOTONIC) - began < threads * kNanosecondsWorthALook;
  for (int32_t step = 1; step < 2 * threads; step += skips && step >= kNear ? step : 1) {
    if (const int32_t other = rank ^ step; other < threads) {
      for (Share& theirs = share_of(other); (index = theirs.take_last()) != Share::kNone;) {
        wake_children(other);  // which its own thread will not, if it wakes to an empty share
        task(closure, first + index, rank);
      }
    }
  }
}

}  // namespace symtrace::rt
