// Tasks that are lambdas, and that can wait for each other.
#pragma once

#include <condition_variable>
#include <mutex>

#include "runtime/loader/thread_pool.h"

namespace symtrace::rt {

template <class Task>
void run(Team& team, int32_t threads, int64_t count, Task task, const StopSign* sign = nullptr) {
  const symtrace_task call = [](void* erased, int64_t index, int32_t worker) {
    (*static_cast<Task*>(erased))(index, worker);
  };
  team.run(threads, count, call, &task, sign);
}

/// Holds each thread until so many have come. It gives up in the end, so that no test hangs.
class Meeting {
 public:
  explicit Meeting(int64_t expected) : missing_(expected) {}

  void arrive() {
    const std::lock_guard lock(mutex_);
    if (--missing_ == 0) {
      changed_.notify_all();
    }
  }

  void wait() {
    std::unique_lock lock(mutex_);
    if (!has_failed_) {
      has_failed_ |= !changed_.wait_for(lock, kPatience, [&] { return missing_ <= 0; });
    }
  }

  void attend() {
    arrive();
    wait();
  }

  bool was_full() const { return missing_ <= 0 && !has_failed_; }

 private:
  static constexpr std::chrono::seconds kPatience{30};

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t missing_;
  bool has_failed_ = false;
};

}  // namespace symtrace::rt
