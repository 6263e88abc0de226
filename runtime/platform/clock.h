// The system's clocks.
#pragma once

#include <cstdint>
#include <ctime>

namespace symtrace::rt {

/// In nanoseconds.
inline int64_t time_by(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace symtrace::rt
