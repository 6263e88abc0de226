// Buffers that end at an unreadable page, and workers that run on the calling thread.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "runtime/kernels/attention/attention.h"
#include "runtime/kernels/conv/conv.h"
#include "tests/unit/catch.h"

namespace symtrace::rt {

template <class T>
class Fenced {
 public:
  explicit Fenced(int64_t count) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t usable = round_up(count * int64_t{sizeof(T)}, page);
    bytes_ = static_cast<size_t>(usable + page);
    base_ = static_cast<char*>(
        mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mprotect(base_ + usable, static_cast<size_t>(page), PROT_NONE) == 0);
    data_ = reinterpret_cast<T*>(base_ + usable) - count;
  }

  /// Filled with numbers in [-1, 1].
  Fenced(int64_t count, std::mt19937& random) : Fenced(count) {
    for (int64_t index = 0; index < count; ++index) {
      data_[index] = narrow<T>(std::uniform_real_distribution<float>(-1, 1)(random));
    }
  }

  ~Fenced() { munmap(base_, bytes_); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;

  T* data() const { return data_; }
  double operator[](int64_t index) const { return widen(data_[index]); }

 private:
  size_t bytes_;
  char* base_;
  T* data_;
};

/// Claims to be `count` threads, so that kernels cut their work as they would for that many. Every
/// task gets the last worker's scratch, which ends at the fence.
class FakeWorkers {
 public:
  FakeWorkers(int32_t count, int64_t scratch_bytes, int32_t l1_bytes = 0)
      : host_{.self = &host_, .parallel_for = in_reverse, .workers = count, .l1_bytes = l1_bytes},
        scratch_(count * scratch_bytes),
        workers_(host_, scratch_.data(), scratch_bytes) {
    REQUIRE(workers_.count() == count);
  }

  const Workers& get() const { return workers_; }

 private:
  static void in_reverse(void* self, int64_t tasks, symtrace_task task, void* closure) {
    while (tasks-- > 0) {
      task(closure, tasks, static_cast<Host*>(self)->workers - 1);
    }
  }

  Host host_;
  Fenced<char> scratch_;
  Workers workers_;
};

inline int64_t pick(std::mt19937& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random() % choices.size()];
}

}  // namespace symtrace::rt
