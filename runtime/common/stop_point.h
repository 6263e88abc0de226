// Places inside a long task at which the call may stop.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// The loader's Host::may_stop, which each call leaves here, so that no kernel has to pass it down.
/// It stays null in the compiler, which runs some kernels itself.
inline void (*loaders_may_stop)(void* unused) = nullptr;

/// It may not return, as Host::may_stop says. It takes about ten nanoseconds.
inline void stop_point() {
  if (const auto may_stop = __atomic_load_n(&loaders_may_stop, __ATOMIC_RELAXED)) {
    may_stop(nullptr);
  }
}

/// Spreads stop points over a loop whose steps are too short to have one each.
class Pace {
 public:
  /// A step is some work on one element or one vector.
  void step(int64_t steps = 1) {
    if (__builtin_expect((left_ -= steps) < 0, 0)) {
      left_ = rest();
    }
  }

 private:
  static constexpr int64_t kStepsBetween = 1 << 15;

  [[gnu::cold, gnu::noinline]] static int64_t rest() {
    stop_point();
    return kStepsBetween;
  }

  int64_t left_ = kStepsBetween;
};

}  // namespace symtrace::rt
