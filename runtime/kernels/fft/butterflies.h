// The forward transform of one complex signal in each lane, in place.
#pragma once

#include "runtime/kernels/fft/complex.h"

namespace symtrace::rt::fft {

/// Decimates in time, so the input must be put in a scrambled order. That costs nothing, since it
/// has to be moved into lanes anyway.
template <class T>
class LaneTransform {
 public:
  /// Keeps its tables in `scratch`, and may use what is left of it until it returns.
  LaneTransform(int64_t length, Scratch& scratch);

  /// How many elements the buffer of a transform needs.
  static int64_t room_for(int64_t length);

  /// Where element k of the input goes in the buffer.
  int64_t place(int64_t k) const { return places_[k]; }
  /// Leaves the result in order, at the start of the buffer.
  void run(Lanes<T>* buffer) const;

 private:
  void factorize();
  void make_places(Scratch& scratch);
  void make_filter(Scratch& scratch);
  void passes(Lanes<T>* data, int64_t size, int level) const;
  void pass(Lanes<T>* data, int64_t size, int radix, int64_t span) const;

  static constexpr int kMostLevels = 32;

  int64_t length_;
  int64_t padded_;  // more than the length if Bluestein's method is used
  int levels_ = 0;
  int radices_[kMostLevels] = {};  // from the last pass to the first
  const Complex<T>* roots_ = nullptr;
  const int32_t* places_ = nullptr;
  const Complex<T>* chirp_ = nullptr;
  const Complex<T>* filter_ = nullptr;  // the spectrum that the convolution multiplies by
};

}  // namespace symtrace::rt::fft
