#include "runtime/kernels/fft/bundles.h"

namespace symtrace::rt::fft {
namespace {

template <class V, int kWidth, int kStep = 1>
[[gnu::always_inline]] inline void transpose_square(V (&rows)[kWidth]) {
  if constexpr (kWidth == kLanes) {
    transpose(rows);
  } else if constexpr (kStep < kWidth) {
#pragma GCC unroll 8
    for (int row = 0; row < kWidth; ++row) {
      if ((row & kStep) == 0) {
        const V a = rows[row];
        const V b = rows[row + kStep];
        rows[row] = shuffle(a, b, [](int i) { return (i & kStep) == 0 ? i : i - kStep + kWidth; });
        rows[row + kStep] =
            shuffle(a, b, [](int i) { return (i & kStep) == 0 ? i + kStep : i + kWidth; });
      }
    }
    transpose_square<V, kWidth, 2 * kStep>(rows);
  }
}

/// Whether the same element of all the signals is one stretch of memory.
template <class T>
bool lies_across(const Components& components, const Bundle<T>& bundle) {
  bool across = true;
  for (int64_t lane = 1; lane < bundle.lanes; ++lane) {
    across &= bundle.starts[lane] == bundle.starts[0] + (lane << components.is_complex);
  }
  return across;
}

/// Whether it pays to transpose squares. The last of them overlaps the one before, so that each
/// is whole.
template <class T>
bool lies_along(const Components& components) {
  return components.is_dense() && components.count >= kNativeLanes<T>;
}

}  // namespace

template <class T>
void read_bundle(Native<T>* to, const int32_t* slots, const T* factors, const T* from,
                 const Components& components, const Bundle<T>& bundle) {
  constexpr int kWidth = kNativeLanes<T>;
  const int64_t count = components.count;
  const int64_t step = components.step;
  const int64_t lanes = bundle.lanes;
  if (lies_along<T>(components)) {
    for (int64_t done = 0; done < count; done += kWidth) {
      const int64_t first = smaller(done, count - kWidth);
      const Native<T> factor = load_native(factors + first);
      Native<T> square[kWidth];
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane) {  // a spare lane reads the very first signal
        square[lane] = load_native(from + bundle.starts[lane] + first) * factor;
      }
      transpose_square(square);
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) {
        to[slots[first + i]] = square[i];
      }
    }
  } else if (!lies_across(components, bundle)) {
    for (int64_t i = 0; i < count; ++i) {
      const T* component = from + components.offset(i);
      Native<T> vector{};
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane) {
        vector[lane] = component[bundle.starts[lane]];
      }
      to[slots[i]] = vector * factors[i];
    }
  } else if (components.is_complex != 0) {
    from += bundle.starts[0];
    for (int64_t i = 0; i < count; i += 2) {
      const Lanes<T> z = load_pairs(from + i / 2 * step, lanes);
      to[slots[i]] = z.real * factors[i];
      to[slots[i + 1]] = z.imaginary * factors[i + 1];
    }
  } else {
    from += bundle.starts[0];
    for (int64_t i = 0; i < count; ++i) {
      to[slots[i]] = load_native(from + i * step, lanes) * factors[i];
    }
  }
}

template <class T>
void write_bundle(T* to, const Components& components, const Bundle<T>& bundle,
                  const Native<T>* from, int64_t spacing, const T* factors) {
  constexpr int kWidth = kNativeLanes<T>;
  const int64_t count = components.count;
  const int64_t step = components.step;
  const int64_t lanes = bundle.lanes;
  if (lies_along<T>(components)) {
    for (int64_t done = 0; done < count; done += kWidth) {
      const int64_t first = smaller(done, count - kWidth);
      const Native<T> factor = load_native(factors + first);
      Native<T> square[kWidth];
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i) {
        square[i] = from[(first + i) * spacing];
      }
      transpose_square(square);
#pragma GCC unroll 16
      for (int lane = 0; lane < kWidth; ++lane) {
        if (lane < lanes) {
          store_native(to + bundle.starts[lane] + first, square[lane] * factor);
        }
      }
    }
  } else if (!lies_across(components, bundle)) {
    for (int64_t i = 0; i < count; ++i) {
      T* component = to + components.offset(i);
      for (int64_t lane = 0; lane < lanes; ++lane) {
        component[bundle.starts[lane]] = from[i * spacing][lane] * factors[i];
      }
    }
  } else if (components.is_complex != 0) {
    to += bundle.starts[0];
    for (int64_t i = 0; i < count; i += 2) {
      const Lanes<T> z = {from[i] * factors[i], from[i + 1] * factors[i + 1]};
      store_pairs(to + i / 2 * step, z, lanes);
    }
  } else {
    to += bundle.starts[0];
    for (int64_t i = 0; i < count; ++i) {
      store_native(to + i * step, from[i * spacing] * factors[i], lanes);
    }
  }
}

#define X(T)                                                                                     \
  template void read_bundle(Native<T>*, const int32_t*, const T*, const T*, const Components&,   \
                            const Bundle<T>&);                                                   \
  template void write_bundle(T*, const Components&, const Bundle<T>&, const Native<T>*, int64_t, \
                             const T*);
X(float)
X(double)
#undef X

}  // namespace symtrace::rt::fft
