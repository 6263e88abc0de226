// Starts threads, and puts them to sleep.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

namespace symtrace::rt {

/// It runs on `cpus`, is never joined, and leaves signals to the host program's own threads. False
/// if the system has no more threads to give.
bool start_thread(void* (*body)(void*), void* argument, const cpu_set_t& cpus);

/// Where one thread at a time sleeps until another has news. That one stores the news and then
/// calls `wake`, with a full barrier between, which costs no system call if nobody sleeps.
class Bed {
 public:
  bool is_taken() const { return is_taken_.load() != 0; }

  /// It may return early.
  template <class HasNews>
  void sleep_unless(const HasNews& has_news) {
    is_taken_.store(1);
    if (!has_news()) {
      sleep();
    }
    is_taken_.store(0, std::memory_order_relaxed);
  }

  void wake() {
    if (is_taken()) {
      rouse();
    }
  }

 private:
  void sleep();
  void rouse();

  std::atomic<uint32_t> is_taken_ = 0;
};

}  // namespace symtrace::rt
