// The transform whose root of unity is given as data.
#include "runtime/kernels/fft/complex.h"
#include "runtime/kernels/fft/spectrum.h"

namespace symtrace::rt {

template <class T>
void fourier(const Workers& workers, T* result, const T* input, const T* roots, int64_t rows,
             int64_t length) {
  constexpr double kTurn = 6.28318530717958647692;
  if (rows == 0 || length == 0) {
    return;
  }
  // The root is this power of exp(-2 pi i / length).
  const double turns = length == 1 ? 0 : -__builtin_atan2(roots[3], roots[2]) / kTurn;
  const int64_t power = floor_mod(__builtin_llround(turns * static_cast<double>(length)), length);
  const bool is_inverse = length > 2 && power == length - 1;
  spectrum<T>(workers, {.result = result,
                        .input = input,
                        .length = length,
                        .real_side = RealSide::Neither,
                        .is_inverse = is_inverse,
                        .scale = 1,
                        .window = nullptr,
                        .input_step = 2,
                        .result_step = 2,
                        .starts = nullptr,
                        .last_start = 0,
                        .axis_count = 1,
                        .axes = {{rows, 2 * length, 2 * length}}});
  if (power == 1 || is_inverse) {
    return;
  }
  auto* usual = Scratch::first_of(workers).rest<fft::Complex<T>>();
  for (int64_t row = 0; row < rows; ++row) {
    auto* line = reinterpret_cast<fft::Complex<T>*>(result) + row * length;
    __builtin_memcpy(usual, line, length * sizeof *line);
    for (int64_t k = 0, at = 0; k < length; ++k, at = (at + power) % length) {
      line[k] = usual[at];
    }
  }
}

template void fourier(const Workers&, float*, const float*, const float*, int64_t, int64_t);
template void fourier(const Workers&, double*, const double*, const double*, int64_t, int64_t);

}  // namespace symtrace::rt
