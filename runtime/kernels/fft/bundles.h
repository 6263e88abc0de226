// Moves signals between memory and the lanes of vectors.
#pragma once

#include "runtime/kernels/fft/complex.h"

namespace symtrace::rt::fft {

/// A signal as a sequence of real numbers, its components.
struct Components {
  int64_t count;
  int64_t step;    // from one element to the next
  int is_complex;  // 0 or 1, to shift by

  int64_t offset(int64_t index) const {
    return (index >> is_complex) * step + (index & is_complex);
  }
  bool is_dense() const { return step == 1 + is_complex; }
};

/// Where the signal of each lane starts.
template <class T>
struct Bundle {
  int64_t lanes;
  int64_t starts[kNativeLanes<T>];

  static Bundle evenly(int64_t first, int64_t stride, int64_t lanes) {
    Bundle bundle{smaller(lanes, kNativeLanes<T>), {}};
    for (int lane = 0; lane < bundle.lanes; ++lane) {
      bundle.starts[lane] = first + lane * stride;
    }
    return bundle;
  }
};

/// Sets `to[slots[c]]` to component c of each signal, times `factors[c]`.
template <class T>
void read_bundle(Native<T>* to, const int32_t* slots, const T* factors, const T* from,
                 const Components& components, const Bundle<T>& bundle);

/// Sets component c of each signal to `from[c * spacing]`, times `factors[c]`.
template <class T>
void write_bundle(T* to, const Components& components, const Bundle<T>& bundle,
                  const Native<T>* from, int64_t spacing, const T* factors);

}  // namespace symtrace::rt::fft
