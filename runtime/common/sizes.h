// The integer arithmetic of sizes and indices in generated code. Division rounds down.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// A divisor of 0 gives 0: an index may be computed ahead of a loop that turns out to be empty.
inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0 || b == -1) {
    return a * b;
  }
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

inline int64_t floor_mod(int64_t a, int64_t b) {
  return a - floor_div(a, b) * b;
}

inline int64_t ceil_div(int64_t a, int64_t positive) {
  return (a + positive - 1) / positive;
}

inline int64_t round_up(int64_t a, int64_t multiple) {
  return ceil_div(a, multiple) * multiple;
}

inline int64_t smaller(int64_t a, int64_t b) {
  return b < a ? b : a;
}

inline int64_t larger(int64_t a, int64_t b) {
  return b > a ? b : a;
}

inline double smaller_real(double a, double b) {
  return b < a ? b : a;
}

inline double larger_real(double a, double b) {
  return b > a ? b : a;
}

inline double select_real(bool condition, double a, double b) {
  return condition ? a : b;
}

/// Arithmetic that remembers whether any step overflowed or divided by zero.
class CheckedSizes {
 public:
  bool failed() const { return failed_; }

  int64_t add(int64_t a, int64_t b) {
    failed_ |= __builtin_add_overflow(a, b, &a);
    return a;
  }

  int64_t mul(int64_t a, int64_t b) {
    failed_ |= __builtin_mul_overflow(a, b, &a);
    return a;
  }

  int64_t floor_div(int64_t a, int64_t b) {
    failed_ |= b == 0 || (b == -1 && a == INT64_MIN);
    return rt::floor_div(a, b);
  }

  int64_t floor_mod(int64_t a, int64_t b) {
    failed_ |= b == 0;
    return rt::floor_mod(a, b);
  }

  int64_t integer(double whole) {
    const bool fits = __builtin_fabs(whole) < 0x1p63;
    failed_ |= !fits;
    return fits ? static_cast<int64_t>(whole) : 0;
  }

 private:
  bool failed_ = false;
};

/// Whether a condition is true, with no fault on the way.
template <class Condition>
bool holds(const Condition& condition) {
  CheckedSizes sizes;
  return condition(sizes) != 0 && !sizes.failed();
}

}  // namespace symtrace::rt
