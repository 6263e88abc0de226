// The loops and accumulators that generated kernels are written in.
#pragma once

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

/// Reduces each lane on its own. `across_lanes` then reduces those results to one.
template <Combiner kHow, class T>
class VectorAccumulator {
 public:
  void add(Vector<T> value, AllLanes /*count*/ = {}) { total_ = fn::combine<kHow>(total_, value); }
  void add(Vector<T> value, int64_t count) {
    add(fn::where(first_lanes(count), value, splat(fn::identity<kHow, T>())));
  }
  Vector<T> result() const { return total_; }
  T across_lanes() const {
    Accumulator<kHow, T> all;
    for (int lane = 0; lane < kLanes; ++lane) {
      all.add(total_[lane]);
    }
    return all.result();
  }

 private:
  Vector<T> total_ = splat(fn::identity<kHow, T>());
};

/// Adds a few vectors at a time in float, and those partial sums in double.
template <>
class VectorAccumulator<Combiner::Sum, float> {
 public:
  void add(Floats value, AllLanes /*count*/ = {}) {
    constexpr int kRun = 64;
    recent_ += value;
    if (__builtin_expect(++pending_ == kRun, 0)) {
      total_ = total();
      recent_ = Floats{};
      pending_ = 0;
      spilled_ = true;
    }
  }
  void add(Floats value, int64_t count) { add(fn::where(first_lanes(count), value, Floats{})); }
  Floats result() const { return spilled_ ? __builtin_convertvector(total(), Floats) : recent_; }
  float across_lanes() const {
    Floats lanes = result();
#pragma GCC unroll 4
    for (int half = kLanes / 2; half > 0; half /= 2) {
      lanes += from_lanes(AllLanes(), [&](int lane) { return lanes[lane ^ half]; });
    }
    return lanes[0];
  }

 private:
  Vector<double> total() const {
    return total_ + __builtin_convertvector(recent_, Vector<double>);
  }

  Vector<double> total_{};
  Floats recent_{};
  int pending_ = 0;
  bool spilled_ = false;
};

}  // namespace symtrace::rt
