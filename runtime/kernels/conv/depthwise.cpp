// Convolution with one filter for each channel.
#include "runtime/kernels/conv/line_taps.h"

namespace symtrace::rt {
namespace {

template <class Way>
struct Depthwise {
  [[gnu::flatten]] static void sum(const LineTile& tile) {
    const Line* const lines = tile.lines;
    const Line* const end = lines + tile.line_count;
    const int64_t first = tile.filters.first;
    const int64_t left = tile.left * tile.a.channels;
    float* const result = tile.result;
    const int64_t result_step = tile.result_step;
    Way::with(tile, tile.a.channels, [&](const auto& add_line) {
      for_vectors(first, first + tile.filters.count, [&](int64_t channel, auto lanes) {
        LineSums sums = {};
        for (const Line* line = lines; line != end; ++line) {
          add_line(
              sums, line->pixels + left + channel, line->weights + channel,
              [&](const float* pixel) { return load(pixel, lanes); }, lanes);
        }
        store_sums(result + (channel - first), result_step, sums);
      });
    });
  }
};

}  // namespace

LineKernel depthwise_kernel(const ConvolutionArguments& arguments) {
  return {first_suitable<Depthwise, Sliding<3, 1>, Sliding<3, 2>, Sliding<5, 1>, Sliding<5, 2>,
                         Sliding<7, 1>, TapByTap>(arguments.width),
          1, arguments.channels};
}

void depthwise_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  convolve_by_lines(workers, arguments, depthwise_kernel(arguments));
}

}  // namespace symtrace::rt
