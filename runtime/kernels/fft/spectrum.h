// Fourier transforms of any length, in n log n steps.
#pragma once

#include "runtime/kernels/operands.h"

namespace symtrace::rt {

/// A real signal goes with the first length / 2 + 1 elements of its spectrum.
enum class RealSide : uint8_t { Neither, Input, Result };

/// An axis along which one signal follows another. Strides count real numbers.
struct SignalAxis {
  int64_t extent;
  int64_t input_stride;
  int64_t result_stride;
};

/// The two parts of a complex number are neighbours.
template <class T>
struct SpectrumArguments {
  T* result;
  const T* input;
  int64_t length;
  RealSide real_side;
  bool is_inverse;  // whether the exponent is positive
  /// These two multiply a real result, or else the input. The window may be null.
  T scale;
  const T* window;
  /// From one element of a signal to the next, in real numbers.
  int64_t input_step;
  int64_t result_step;
  /// If not null, the last axis is one of frames: its positions in the input are these, clamped.
  const int64_t* starts;
  int64_t last_start;
  int axis_count;  // at least 1
  SignalAxis axes[kMaxRank];
};

/// A worker's scratch holds kFixed bytes, kPerShortElement for each element up to kShortLength,
/// and for each element kPerElement real numbers, or kPerSmoothElement if `is_smooth(length)`.
struct SpectrumScratch {
  static constexpr int64_t kFixed = 8192;
  static constexpr int64_t kShortLength = 8192;
  static constexpr int64_t kPerShortElement = 1024;
  static constexpr int64_t kPerElement = 24;
  static constexpr int64_t kPerSmoothElement = 8;
};

/// Above this, a prime factor costs more than Bluestein's two padded transforms.
inline constexpr int kLargestRadix = 97;

constexpr bool is_smooth(int64_t length) {
  for (int factor = 2; factor <= kLargestRadix && length > 1; ++factor) {
    while (length % factor == 0) {
      length /= factor;
    }
  }
  return length <= 1;
}

/// For float and double.
template <class T>
void spectrum(const Workers& workers, const SpectrumArguments<T>& arguments);

/// Of dense complex rows, with `roots` [length, 2] the powers of any root of unity.
template <class T>
void fourier(const Workers& workers, T* result, const T* input, const T* roots, int64_t rows,
             int64_t length);

}  // namespace symtrace::rt
