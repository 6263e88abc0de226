// Divides the workers' scratch memory into arrays, and a range of work into parts.
#pragma once

#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// Hands out consecutive arrays, each on a cache line of its own.
class Scratch {
 public:
  explicit Scratch(void* start) : start_(static_cast<char*>(start)) {}

  /// That of the first worker, in which the caller can leave what all of them read.
  static Scratch first_of(const Workers& workers) {
    void* first = nullptr;
    workers.run(1, 1, [&](int64_t /*task*/, void* scratch) { first = scratch; });
    return Scratch(first);
  }

  template <class T>
  T* take(int64_t count) {
    T* taken = rest<T>();
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    return taken;
  }

  /// What is left, without taking it.
  template <class T>
  T* rest() const {
    return reinterpret_cast<T*>(start_ + used_);
  }

  /// The same place in another worker's memory.
  Scratch in(void* start) const {
    Scratch other(start);
    other.used_ = used_;
    return other;
  }

 private:
  char* start_;
  int64_t used_ = 0;
};

/// Calls `task(range, scratch)` on ranges that cover `units`, which cost `work` in all.
template <class Task>
void for_each_range(const Workers& workers, int64_t units, double work, const Task& task) {
  const int64_t parts = workers.parts(units, work);
  workers.run(workers.useful(work), parts,
              [&](int64_t part, void* scratch) { task(part_of(units, 1, parts, part), scratch); });
}

}  // namespace symtrace::rt
