// Closed intervals of integers. The least and greatest 64-bit values stand for no bound.
#pragma once

#include <algorithm>
#include <cstdint>

namespace symtrace {

inline int64_t floored_quotient(int64_t a, int64_t positive) {
  return a / positive - static_cast<int64_t>(a % positive < 0);
}

struct Interval {
  static constexpr int64_t kBottom = INT64_MIN;
  static constexpr int64_t kTop = INT64_MAX;

  int64_t low = kBottom;
  int64_t high = kTop;

  /// A bound that does not fit is widened, never narrowed.
  static Interval clamped(__int128 low, __int128 high) {
    return {static_cast<int64_t>(std::clamp<__int128>(low, kBottom, kTop - 1)),
            static_cast<int64_t>(std::clamp<__int128>(high, kBottom + 1, kTop))};
  }
  static Interval point(int64_t value) { return clamped(value, value); }

  bool bounded() const { return low != kBottom && high != kTop; }
  bool operator==(const Interval&) const = default;
};

inline Interval intersect(Interval a, Interval b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high)};
}

inline Interval operator+(Interval a, Interval b) {
  const bool no_low = a.low == Interval::kBottom || b.low == Interval::kBottom;
  const bool no_high = a.high == Interval::kTop || b.high == Interval::kTop;
  return Interval::clamped(no_low ? Interval::kBottom : static_cast<__int128>(a.low) + b.low,
                           no_high ? Interval::kTop : static_cast<__int128>(a.high) + b.high);
}

inline Interval operator*(Interval a, Interval b) {
  // An open end is stretched just past 64 bits, where any multiple but zero stays.
  const auto end = [](int64_t bound) {
    return static_cast<__int128>(bound) + static_cast<int>(bound == Interval::kTop);
  };
  const auto [low, high] = std::minmax({end(a.low) * end(b.low), end(a.low) * end(b.high),
                                        end(a.high) * end(b.low), end(a.high) * end(b.high)});
  return Interval::clamped(low, high);
}

}  // namespace symtrace
