// Binary searches without branches, many at a time, so that their loads overlap.
#include "runtime/kernels/scratch.h"
#include "runtime/kernels/sort/sort.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

/// Written so that NaN, on either side, goes up.
template <class V>
auto stays_down(V probe, V value, bool counts_equal) {
  return counts_equal ? probe > value : probe >= value;
}

template <class T>
using IndexFor = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class T>
[[gnu::always_inline]] inline Native<T> gather(const T* from, Native<IndexFor<T>> at) {
#if defined(SYMTRACE_GNU_AVX512) || defined(SYMTRACE_GNU_AVX2)
  using Doubles = Native<double>;
  const auto as_elements = [](auto vector) { return __builtin_bit_cast(Native<T>, vector); };
  // NOLINTNEXTLINE(google-runtime-int): the builtins want it
  const auto wide = __builtin_bit_cast(Native<long long>, at);
#if defined(SYMTRACE_GNU_AVX512)
  if constexpr (sizeof(T) == 4) {
    return as_elements(__builtin_ia32_gathersiv16sf(Floats{}, from, at, -1, 4));
  } else {
    return as_elements(__builtin_ia32_gatherdiv8df(Doubles{}, from, wide, -1, 8));
  }
#else
  if constexpr (sizeof(T) == 4) {
    return as_elements(__builtin_ia32_gathersiv8sf(Floats{}, reinterpret_cast<const float*>(from),
                                                   at, __builtin_bit_cast(Floats, ~Mask{}), 4));
  } else {
    return as_elements(__builtin_ia32_gatherdiv4df(Doubles{}, reinterpret_cast<const double*>(from),
                                                   wide, __builtin_bit_cast(Doubles, ~Mask{}), 8));
  }
#endif
#else
  Native<T> elements;
#pragma GCC unroll 16
  for (int lane = 0; lane < kNativeLanes<T>; ++lane) {
    elements[lane] = from[at[lane]];
  }
  return elements;
#endif
}

int halvings_of(int64_t length) {
  return 64 - __builtin_clzll(length);
}

template <bool kCountsEqual, class T>
void search_directly(int64_t* result, const T* sorted, int64_t length, const T* values,
                     int64_t count) {
  constexpr int64_t kAtOnce = 16;
  for (int64_t start = 0; start < count; start += kAtOnce) {
    const int64_t size = smaller(kAtOnce, count - start);
    int64_t low[kAtOnce] = {};
    int64_t high[kAtOnce];
    for (int64_t& each : high) {
      each = length;
    }
    for (int step = halvings_of(length); step > 0; --step) {
      for (int64_t i = 0; i < size; ++i) {
        const int64_t middle = (low[i] + high[i]) >> 1;
        const T probe = sorted[smaller(middle, length - 1)];
        const int64_t goes_up = -static_cast<int64_t>(
            (low[i] < high[i]) & !stays_down(probe, values[start + i], kCountsEqual));
        low[i] += (middle + 1 - low[i]) & goes_up;
        high[i] = middle + ((high[i] - middle) & goes_up);
      }
    }
    __builtin_memcpy(result + start, low, size * sizeof(int64_t));
  }
}

/// Takes as many values as fill whole vectors, and gives how many that is.
template <bool kCountsEqual, class T>
int64_t search_in_lanes(int64_t* result, const T* sorted, int64_t length, const T* values,
                        int64_t count) {
  using Indices = Native<IndexFor<T>>;
  constexpr int64_t kWidth = kNativeLanes<T>;
  constexpr int64_t kAtOnce = 4;
  const Indices end = splat_native(static_cast<IndexFor<T>>(length));
  int64_t start = 0;
  for (; start + kAtOnce * kWidth <= count; start += kAtOnce * kWidth) {
    Indices low[kAtOnce] = {};
    Indices high[kAtOnce] = {end, end, end, end};
    for (int step = halvings_of(length); step > 0; --step) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kAtOnce; ++i) {
        const Indices middle = (low[i] + high[i]) >> 1;
        const Native<T> probes = gather(sorted, middle < end ? middle : end - 1);
        const Indices stays =
            (low[i] == high[i]) |
            stays_down(probes, load_native(values + start + i * kWidth), kCountsEqual);
        low[i] = stays ? low[i] : middle + 1;
        high[i] = stays ? middle : high[i];
      }
    }
    for (int64_t i = 0; i < kAtOnce * kWidth; ++i) {
      result[start + i] = low[i / kWidth][i % kWidth];
    }
  }
  return start;
}

/// The probes of every possible search, as a heap: node k leads to 2k and 2k + 1. So each level is
/// a small table, and the first few fit in registers.
template <class T>
class ProbeTree {
 public:
  static constexpr int kMostLevels = 11;
  using Index = IndexFor<T>;

  ProbeTree(const T* sorted, int64_t length) : levels_(halvings_of(length)) {
    __builtin_memset(probes_, 0, 4 * sizeof(Native<T>));
    plant(sorted, 1, 0, length);
  }

  template <bool kCountsEqual>
  void search(int64_t* result, const T* values, int64_t count) const {
    constexpr int64_t kAtOnce = 4;
    int64_t at = 0;
    for (; at + kAtOnce * kWidth <= count; at += kAtOnce * kWidth) {
      descend<kCountsEqual, kAtOnce>(result + at, values + at, kAtOnce * kWidth);
    }
    for (; at < count; at += kWidth) {
      descend<kCountsEqual, 1>(result + at, values + at, smaller(kWidth, count - at));
    }
  }

 private:
  static constexpr int64_t kWidth = kNativeLanes<T>;

  /// Below a search that has ended, both ways lead to its answer.
  void plant(const T* sorted, int64_t node, int64_t low, int64_t high) {
    if (node >> levels_ != 0) {
      answers_[node - (1 << levels_)] = static_cast<int16_t>(low);
      return;
    }
    const int64_t middle = (low + high) / 2;
    probes_[node] = low < high ? sorted[middle] : T{};
    plant(sorted, 2 * node, low, middle);
    plant(sorted, 2 * node + 1, smaller(middle + 1, high), high);
  }

  [[gnu::always_inline]] Native<T> probes_at(Native<Index> nodes,
                                             [[maybe_unused]] int64_t first) const {
#if defined(SYMTRACE_GNU_AVX512) || defined(SYMTRACE_GNU_AVX2)
    const auto among_two = [&](int64_t start) {
      return __builtin_shuffle(load_native(probes_ + start), load_native(probes_ + start + kWidth),
                               nodes);
    };
    if (first <= 2 * kWidth) {
      return among_two(first & (2 * kWidth));
    }
    if (first == 4 * kWidth) {
      return (nodes & (2 * kWidth)) == 0 ? among_two(first) : among_two(first + 2 * kWidth);
    }
#endif
    return gather(probes_, nodes);
  }

  template <bool kCountsEqual, int kVectors>
  void descend(int64_t* result, const T* values, int64_t count) const {
    Native<T> wanted[kVectors];
    Native<Index> nodes[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      wanted[i] = load_native(values + i * kWidth, kVectors == 1 ? count : kWidth);
      nodes[i] = splat_native<Index>(1);
    }
    for (int level = 0; level < levels_; ++level) {
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        const Native<T> probes = probes_at(nodes[i], int64_t{1} << level);
        nodes[i] += nodes[i] + 1 + stays_down(probes, wanted[i], kCountsEqual);
      }
    }
    Index leaves[kVectors * kWidth];
    __builtin_memcpy(leaves, nodes, sizeof leaves);
    const Index first_leaf = 1 << levels_;
#pragma GCC unroll 4
    for (int64_t at = 0; at < count; ++at) {
      result[at] = answers_[leaves[at] - first_leaf];
    }
  }

  int levels_;
  T probes_[1 << kMostLevels];
  int16_t answers_[1 << kMostLevels];
};

template <bool kCountsEqual, class T>
void search_row(int64_t* result, const T* sorted, int64_t length, const T* values, int64_t count) {
  int64_t done = 0;
  if constexpr (sizeof(T) >= 4) {
    if (length < count && halvings_of(length) <= ProbeTree<T>::kMostLevels) {
      return ProbeTree<T>(sorted, length).template search<kCountsEqual>(result, values, count);
    }
    if (length <= std::numeric_limits<IndexFor<T>>::max() / 2) {
      done = search_in_lanes<kCountsEqual>(result, sorted, length, values, count);
    }
  }
  search_directly<kCountsEqual>(result + done, sorted, length, values + done, count - done);
}

}  // namespace

template <class T>
void search(const Workers& workers, const SearchArguments<T>& arguments) {
  const int64_t total = arguments.rows * arguments.count;
  if (total == 0) {
    return;
  }
  if (arguments.length == 0) {
    __builtin_memset(arguments.result, 0, total * sizeof(int64_t));
    return;
  }
  const auto searcher = arguments.counts_equal ? search_row<true, T> : search_row<false, T>;
  const double work = 2.0 * halvings_of(arguments.length) * static_cast<double>(total);
  for_each_range(workers, total, work, [&](Range range, void* /*scratch*/) {
    for (int64_t at = range.first, end = at + range.count; at < end;) {
      const int64_t row = at / arguments.count;
      const int64_t count = smaller(end, (row + 1) * arguments.count) - at;
      searcher(arguments.result + at, arguments.sorted + row * arguments.length, arguments.length,
               arguments.values + at, count);
      at += count;
    }
  });
}

template void search(const Workers&, const SearchArguments<double>&);
template void search(const Workers&, const SearchArguments<float>&);
template void search(const Workers&, const SearchArguments<int64_t>&);
template void search(const Workers&, const SearchArguments<int32_t>&);
template void search(const Workers&, const SearchArguments<int16_t>&);
template void search(const Workers&, const SearchArguments<int8_t>&);
template void search(const Workers&, const SearchArguments<uint8_t>&);

}  // namespace symtrace::rt
