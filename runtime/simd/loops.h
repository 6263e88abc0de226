// The loops and accumulators that generated kernels are written in.
#pragma once

#include "runtime/simd/indexing.h"
#include "runtime/simd/vector_math.h"

namespace symtrace::rt {

/// Calls `body(index, lanes)` for each vector of [begin, end), whose length is a multiple of
/// kLanes.
template <class Body>
void for_whole_vectors(int64_t begin, int64_t end, const Body& body) {
  for (int64_t index = begin; index < end; index += kLanes) {
    body(index, AllLanes());
  }
}

/// The same for any length. The last vector may have fewer lanes.
template <class Body>
void for_vectors(int64_t begin, int64_t end, const Body& body) {
  const int64_t whole = end - ((end - begin) & (kLanes - 1));
  for_whole_vectors(begin, whole, body);
  if (whole < end) {
    body(whole, end - whole);
  }
}

/// An address past the end of a buffer does no harm.
inline void prefetch_to_second_level(const void* address) {
  __builtin_prefetch(address, 0, 2);
}

/// Reduces the lanes of a vector to one, as a tree.
template <Combiner kHow, Vectorial V>
LaneOf<V> combine_lanes(V lanes) {
  if constexpr (std::is_class_v<V>) {
    return combine_lanes<kHow>(fn::combine<kHow>(lanes.low, lanes.high));
  } else if constexpr (constexpr int kHalf = sizeof(V) / sizeof(LaneOf<V>) / 2; kHalf == 1) {
    return fn::combine<kHow, LaneOf<V>>(lanes[0], lanes[1]);
  } else {
    return combine_lanes<kHow>(
        fn::combine<kHow>(lanes_of<kHalf, 0>(lanes, lanes), lanes_of<kHalf, kHalf>(lanes, lanes)));
  }
}

/// Reduces each lane on its own. `across_lanes` then reduces those results to one.
template <Combiner kHow, class T>
class VectorAccumulator {
 public:
  void add(Vector<T> value, AllLanes /*count*/ = {}) { total_ = fn::combine<kHow>(total_, value); }
  void add(Vector<T> value, int64_t count) {
    add(fn::where(first_lanes(count), value, splat(fn::identity<kHow, T>())));
  }
  Vector<T> result() const { return total_; }
  T across_lanes() const { return combine_lanes<kHow>(total_); }

 private:
  Vector<T> total_ = splat(fn::identity<kHow, T>());
};

/// Keeps NaNs apart, so that a step waits for only one instruction of the step before.
template <Combiner kHow, class T>
requires((kHow == Combiner::Max || kHow == Combiner::Min) &&
         std::is_floating_point_v<T>) class VectorAccumulator<kHow, T> {
 public:
  void add(Vector<T> value, AllLanes /*count*/ = {}) {
    const auto better = [](auto a, auto b) {
      return (kHow == Combiner::Max ? a > b : a < b) ? a : b;
    };
    if constexpr (sizeof(T) == 8) {
      best_ = {better(value.low, best_.low), better(value.high, best_.high)};
    } else {
      best_ = better(value, best_);
    }
    is_nan_ |= fn::not_equal(value, value);
  }
  void add(Vector<T> value, int64_t count) {
    add(fn::where(first_lanes(count), value, splat(fn::identity<kHow, T>())));
  }
  Vector<T> result() const { return fn::where(is_nan_, splat<T>(__builtin_nanf("")), best_); }
  T across_lanes() const { return combine_lanes<kHow>(result()); }

 private:
  Vector<T> best_ = splat(fn::identity<kHow, T>());
  Mask is_nan_{};
};

/// How many terms of a sum are added in float.
inline constexpr int kFloatRun = 64;

/// Adds a few vectors at a time in float, and those partial sums in double.
template <>
class VectorAccumulator<Combiner::Sum, float> {
 public:
  void add(Floats value, AllLanes /*count*/ = {}) {
    recent_ += value;
    if (__builtin_expect(++pending_ == kFloatRun, 0)) {
      total_ = total();
      recent_ = Floats{};
      pending_ = 0;
      spilled_ = true;
    }
  }
  void add(Floats value, int64_t count) { add(fn::where(first_lanes(count), value, Floats{})); }
  Floats result() const { return spilled_ ? from_halves<float>(total()) : recent_; }
  float across_lanes() const { return combine_lanes<Combiner::Sum>(result()); }

 private:
  Vector<double> total() const { return total_ + to_halves<double>(recent_); }

  Vector<double> total_{};
  Floats recent_{};
  int pending_ = 0;
  bool spilled_ = false;
};

/// Reduces up to `kColumns` columns, a row at a time, so that memory is read in order. Each column
/// comes out as a lane of a VectorAccumulator would.
template <Combiner kHow, class T, int kColumns>
class ColumnAccumulator {
 public:
  explicit ColumnAccumulator(int64_t columns) : vectors_(ceil_div(columns, kLanes)) {
    for (int64_t index = 0; index < vectors_; ++index) {
      recent_[index] = splat(fn::identity<kHow, T>());
    }
  }

  /// `column` is a multiple of kLanes.
  void add(int64_t column, Vector<T> value) {
    Vector<T>& total = recent_[static_cast<uint64_t>(column) / kLanes];
    total = fn::combine<kHow>(total, value);
  }

  void end_row() {
    if constexpr (kSpills) {
      if (__builtin_expect(++rows_ % kFloatRun == 0, 0)) {
        for (int64_t index = 0; index < vectors_; ++index) {
          const Vector<double> more = to_halves<double>(std::exchange(recent_[index], Floats{}));
          spilled_[index] = rows_ == kFloatRun ? more : spilled_[index] + more;
        }
      }
    }
  }

  /// Comes after the last row, and before any result is read.
  void finish() {
    if constexpr (kSpills) {
      for (int64_t index = 0; rows_ >= kFloatRun && index < vectors_; ++index) {
        recent_[index] = from_halves<float>(spilled_[index] + to_halves<double>(recent_[index]));
      }
    }
  }

  Vector<T> result(int64_t column) const { return recent_[static_cast<uint64_t>(column) / kLanes]; }

 private:
  static constexpr bool kSpills = kHow == Combiner::Sum && std::is_same_v<T, float>;

  Vector<T> recent_[kColumns / kLanes];
  Vector<double> spilled_[kSpills ? kColumns / kLanes : 1];
  int64_t vectors_;
  int64_t rows_ = 0;
};

}  // namespace symtrace::rt
