#include "runtime/loader/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <new>

#include "runtime/platform/cpu_count.h"

namespace symtrace::rt {
namespace {

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// How this thread rounds, and whether it flushes subnormal numbers to zero.
uint64_t float_mode() {
#if defined(__x86_64__)
  constexpr uint32_t kExceptionFlags = 0x3f;
  return __builtin_ia32_stmxcsr() & ~kExceptionFlags;
#else
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
#endif
}

void set_float_mode(uint64_t mode) {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode));
#else
  asm volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

bool is_up(const StopSign* sign) {
  return sign != nullptr && sign->is_up();
}

/// Spins until `ready` or for as long as the gaps between a model's kernels last.
template <class Ready>
bool spin_until(Ready ready) {
  constexpr auto kPatience = std::chrono::microseconds(200);
  constexpr int kSpinsPerClockRead = 64;
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  do {
    for (int spin = 0; spin < kSpinsPerClockRead; ++spin, relax()) {
      if (ready()) {
        return true;
      }
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// A counter that threads can wait on: they spin briefly, then sleep.
class alignas(64) Signal {
 public:
  uint32_t value() const { return value_.load(); }

  void advance() {
    ++value_;
    if (sleepers_.load() > 0) {
      syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
    }
  }

  void wait_past(uint32_t seen, bool spin) {
    if (spin && spin_until([&] { return value() != seen; })) {
      return;
    }
    ++sleepers_;
    while (value() == seen) {
      syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
    }
    --sleepers_;
  }

 private:
  std::atomic<uint32_t> value_ = 0;
  std::atomic<int> sleepers_ = 0;
};

class ThreadPool {
 public:
  static ThreadPool instance;

  /// False if the pool is serving another caller.
  bool try_run(int32_t threads, int64_t count, symtrace_task task, void* closure,
               const StopSign* sign) {
    if (busy_.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    if (workers_ < threads - 1) {
      grow(threads - 1);
    }
    task_ = task;
    closure_ = closure;
    float_mode_ = float_mode();
    threads_ = threads;
    for (first_ = 0; first_ < count && !is_up(sign); first_ += kMostTasks) {
      run_job(threads, static_cast<uint32_t>(std::min<int64_t>(count - first_, kMostTasks)));
    }
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void run_job(int32_t threads, uint32_t count) {
    unfinished_ = count;
    const uint32_t finished = finished_.value();
    const int32_t shares = shares_for(threads);
    for (int32_t share = 0; share < shares; ++share) {
      const auto bound = [&](uint64_t index) { return (count * index + shares - 1) / shares; };
      shares_[share].tasks =
          uint64_t{started_.value()} << 32U | bound(share + 1) << kTaskBits | bound(share);
    }
    started_.advance();
    work(0);
    finished_.wait_past(finished, true);
  }

  /// A run of neighbouring tasks. Its thread takes them from the front, so that from one job to the
  /// next it meets the same part of the data, which is still in its cache. Others take from the
  /// back.
  struct alignas(64) Share {
    std::atomic<uint64_t> tasks = 0;  // the job's number, the end, and the first
  };
  static constexpr unsigned kTaskBits = 16;
  static constexpr uint64_t kMostTasks = (1U << kTaskBits) - 1;
  static constexpr int32_t kMostShares = 64;
  static int32_t shares_for(int32_t threads) { return std::min(threads, kMostShares); }

  /// A worker that wakes late finds nothing to take, so the caller never waits for it to wake.
  void work(int32_t worker) {
    const int32_t shares = shares_for(threads_);
    for (int32_t step = 0; step < shares; ++step) {
      work_on(shares_[(worker + step) % shares], step == 0, worker);
    }
  }

  void work_on(Share& share, bool is_own, int32_t worker) {
    for (;;) {
      uint64_t tasks = share.tasks.load();
      const auto first = static_cast<int64_t>(tasks & kMostTasks);
      const auto end = static_cast<int64_t>(tasks >> kTaskBits & kMostTasks);
      if (first >= end || worker >= threads_) {
        return;
      }
      // With the job's number in the exchange, success means that the fields are that job's.
      if (share.tasks.compare_exchange_weak(tasks,
                                            is_own ? tasks + 1 : tasks - (1U << kTaskBits))) {
        if (worker != 0 && float_mode() != float_mode_) {
          set_float_mode(float_mode_);
        }
        task_(closure_, first_ + (is_own ? first : end - 1), worker);
        if (--unfinished_ == 0) {
          finished_.advance();
        }
      }
    }
  }

  static void* serve(void* self) {
    ThreadPool& pool = *static_cast<ThreadPool*>(self);
    const int32_t worker = ++pool.numbered_;
    while (true) {
      const uint32_t seen = pool.started_.value();
      pool.work(worker);
      pool.started_.wait_past(seen, worker < pool.threads_);
    }
  }

  /// If the system has no more threads to give, the call makes do with fewer.
  [[gnu::cold]] void grow(int32_t workers) {
    // Signals are for the host program's own threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) {
      sigdelset(&all, fault);
    }
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    // A worker serves the whole process, though the thread that starts it may be pinned to one CPU.
    const cpu_set_t cpus = cpus_of_process();
    pthread_t thread{};
    for (; workers_ < workers && pthread_create(&thread, nullptr, serve, this) == 0; ++workers_) {
      pthread_setname_np(thread, "symtrace");
      pthread_setaffinity_np(thread, sizeof cpus, &cpus);
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  Signal started_;
  Signal finished_;
  Share shares_[kMostShares];
  alignas(64) std::atomic<uint32_t> unfinished_ = 0;
  alignas(64) std::atomic<int32_t> threads_ = 0;
  std::atomic<int32_t> numbered_ = 0;
  std::atomic<bool> busy_ = false;
  symtrace_task task_ = nullptr;
  void* closure_ = nullptr;
  uint64_t float_mode_ = 0;
  int64_t first_ = 0;  // the task that the job's are counted from
  int32_t workers_ = 0;
};

/// Has no destructor to run, so workers may outlive `main`.
constinit ThreadPool ThreadPool::instance;

[[gnu::constructor]] void start_afresh_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { new (&ThreadPool::instance) ThreadPool; });
}

}  // namespace

void pool_parallel_for(int32_t threads, int64_t count, symtrace_task task, void* closure,
                       const StopSign* sign) noexcept {
  if (threads > 1 && count > 1 &&
      ThreadPool::instance.try_run(threads, count, task, closure, sign)) {
    return;
  }
  for (int64_t index = 0; index < count && !is_up(sign); ++index) {
    task(closure, index, 0);
  }
}

}  // namespace symtrace::rt
