// What generated loops are written in: indices, wide loads, and teams of threads that reduce.
#pragma once

#include "runtime/common/functions.h"
#include "runtime/device/arguments.h"
#include "runtime/device/hardware.h"

namespace symtrace::rt::device {

/// What generated code indexes with, unless it is a template over a narrower type.
using Index = int64_t;

// As in runtime/common/sizes.h, but no wider than the operands.

template <class A, class B>
auto floor_div(A a, B b) -> decltype(a + b) {
  if (b == 0 || b == -1) {
    return b == 0 ? 0 : fn::negate(a + B{});
  }
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <class A, class B>
auto floor_mod(A a, B b) -> decltype(a + b) {
  if (b == 0 || b == -1) {
    return b == 0 ? a : 0;
  }
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

template <class A, class B>
auto smaller(A a, B b) -> decltype(a + b) {
  return b < a ? b : a;
}

template <class A, class B>
auto larger(A a, B b) -> decltype(a + b) {
  return b > a ? b : a;
}

inline double smaller_real(double a, double b) {
  return smaller(a, b);
}

inline double larger_real(double a, double b) {
  return larger(a, b);
}

inline double select_real(bool condition, double a, double b) {
  return condition ? a : b;
}

template <class Index = int64_t>
Index first_thread() {
  return static_cast<Index>(blockIdx.x) * kLoopThreads + static_cast<Index>(threadIdx.x);
}

template <class Index = int64_t>
Index all_threads() {
  return static_cast<Index>(gridDim.x) * kLoopThreads;
}

/// Takes the last coordinate off a position in row-major order.
template <class Index, class Extent>
Index peel(Index& position, Extent extent) {
  using Unsigned = std::conditional_t<sizeof(Index) == 4, uint32_t, uint64_t>;
  const auto rest =
      static_cast<Index>(static_cast<Unsigned>(position) / static_cast<Unsigned>(extent));
  const Index coordinate = position - rest * static_cast<Index>(extent);
  position = rest;
  return coordinate;
}

/// Neighbouring elements that move with one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kWideAlignment ? sizeof(T) * kCount : kWideAlignment) Pack {
  T lanes[kCount];
};

template <int kCount, class T>
Pack<T, kCount> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, kCount>*>(from);
}

template <int kCount, class T>
void store_pack(T* to, const Pack<T, kCount>& pack) {
  *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
}

/// The value of the lane whose number differs from this one's in the bits of `distance`.
template <class T>
T exchange(T value, int distance) {
  using Word = std::conditional_t<(sizeof(T) < 4), int, T>;
  return static_cast<T>(__shfl_xor_sync(~0U, static_cast<Word>(value), distance));
}

/// Neighbouring threads that share a unit of work. Their number is a power of two, up to a block.
/// Every thread of the block must take part in each reduction, so a team that has run out of units
/// repeats the last, and stores nothing.
template <class Index>
class Team {
 public:
  Team(int64_t size, Index units)
      : size_(static_cast<int>(size)),
        teams_(kLoopThreads / size_),
        units_(units),
        first_(static_cast<Index>(blockIdx.x) * teams_) {}

  bool has_work() const { return first_ < units_; }
  void advance() { first_ += static_cast<Index>(gridDim.x) * teams_; }
  Index unit() const { return smaller(own_unit(), units_ - 1); }
  bool stores() const { return own_unit() < units_; }

  int size() const { return size_; }
  int member() const { return static_cast<int>(threadIdx.x) & (size_ - 1); }

  /// Every member gets the same bits.
  template <Combiner kHow, class T>
  T reduce(T value) const {
    for (int distance = 1; distance < smaller(size_, kWarp); distance *= 2) {
      const T other = exchange(value, distance);
      const bool is_first = (member() & distance) == 0;
      value = fn::combine<kHow>(is_first ? value : other, is_first ? other : value);
    }
    if (size_ <= kWarp) {
      return value;
    }
    __shared__ T of_warps[kLoopThreads / kWarp];
    __syncthreads();
    if (threadIdx.x % kWarp == 0) {
      of_warps[threadIdx.x / kWarp] = value;
    }
    __syncthreads();
    const T* own = of_warps + (static_cast<int>(threadIdx.x) - member()) / kWarp;
    value = own[0];
    for (int warp = 1; warp < size_ / kWarp; ++warp) {
      value = fn::combine<kHow>(value, own[warp]);
    }
    return value;
  }

  /// Combines the values up to this member's. `last` gets the result of the last member.
  template <Combiner kHow, class T>
  T scan(T value, T& last) const {
    __shared__ T values[kLoopThreads];
    for (int distance = 1; size_ > 1; distance *= 2) {
      __syncthreads();
      values[threadIdx.x] = value;
      __syncthreads();
      if (distance == size_) {
        last = values[threadIdx.x - member() + size_ - 1];
        return value;
      }
      value =
          member() >= distance ? fn::combine<kHow>(values[threadIdx.x - distance], value) : value;
    }
    return last = value;
  }

 private:
  Index own_unit() const { return first_ + static_cast<int>(threadIdx.x) / size_; }

  int size_;
  int teams_;
  Index units_;
  Index first_;
};

/// One thread's share of a reduction.
template <Combiner kHow, class T>
class Partial : public Accumulator<kHow, T> {};

/// Most GPUs are slow at double, so only the sums of whole runs are kept in that.
template <>
class Partial<Combiner::Sum, float> {
 public:
  void add(float value) {
    constexpr int kRun = 64;
    recent_ += value;
    if (++count_ % kRun == 0) {
      earlier_ += recent_;
      recent_ = 0;
      has_earlier_ = true;
    }
  }
  float result() const { return has_earlier_ ? static_cast<float>(earlier_ + recent_) : recent_; }

 private:
  double earlier_ = 0;
  float recent_ = 0;
  uint32_t count_ = 0;
  bool has_earlier_ = false;
};

/// Any of the elements out of range may be the one reported.
template <class Storage>
void check_range(const Expectation& expectation) {
  for (int64_t at = first_thread(); at < expectation.count; at += all_threads()) {
    const auto found =
        static_cast<int64_t>(widen(static_cast<const Storage*>(expectation.data)[at]));
    if (found < expectation.low || found > expectation.high) {
      expectation.fault->found = found;
      expectation.fault->has_failed = 1;
      return;
    }
  }
}

}  // namespace symtrace::rt::device
