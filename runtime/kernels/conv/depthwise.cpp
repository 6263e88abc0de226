// Convolution with one filter for each channel: a vector of channels at a time, and no product.
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/micro/tile.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {
namespace {

/// The taps of an axis that fall inside the image, for one output position.
struct Taps {
  Taps(const ConvolutionAxis& axis, int64_t position)
      : origin(position * axis.stride - axis.padding), end(axis.kernel) {
    while (first < end && origin + first * axis.dilation < 0) {
      ++first;
    }
    while (end > first && origin + (end - 1) * axis.dilation >= axis.input) {
      --end;
    }
  }
  int64_t origin;
  int64_t first = 0;
  int64_t end;
};

/// `kPixels` neighbours with the same taps share each load of a weight. `kWidth` is the number of
/// taps across, if it is known.
template <int kPixels, int kWidth>
[[gnu::flatten]] void sum_taps(const ConvolutionArguments& a, const float* image, const Taps& down,
                               const Taps& across, int64_t first_channel, int64_t channels,
                               float* result, int64_t result_step) {
  const int64_t tap_step = a.width.dilation * a.channels;
  const int64_t pixel_step = a.width.stride * a.channels;
  const int64_t line_step = a.height.dilation * a.width.input * a.channels;
  const int64_t weight_step = a.channels;
  const int64_t weight_line_step = a.width.kernel * a.channels;
  const int64_t lines = down.end - down.first;
  const int64_t taps = kWidth != 0 ? kWidth : across.end - across.first;
  const float* corner = image + (down.origin * a.width.input + across.origin) * a.channels +
                        down.first * line_step + across.first * tap_step + first_channel;
  const float* first_weight = static_cast<const float*>(a.weights.data) +
                              down.first * weight_line_step + across.first * weight_step +
                              first_channel;
  const auto sum_vectors = [&]<int kVectors>(int64_t channel, auto lanes) {
    Floats sums[kPixels * kVectors] = {};
    for (int64_t line = 0; line < lines; ++line) {
      const float* from = corner + line * line_step + channel;
      const float* weights = first_weight + line * weight_line_step + channel;
#pragma GCC unroll 3
      for (int64_t tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 8
        for (int sum = 0; sum < kPixels * kVectors; ++sum) {
          const int64_t lane = sum / kPixels * kLanes;
          sums[sum] =
              multiply_add(load(from + tap * tap_step + sum % kPixels * pixel_step + lane, lanes),
                           load(weights + tap * weight_step + lane, lanes), sums[sum]);
        }
      }
    }
#pragma GCC unroll 8
    for (int sum = 0; sum < kPixels * kVectors; ++sum) {
      store(result + sum % kPixels * result_step + channel + sum / kPixels * kLanes, sums[sum]);
    }
  };
  // Eight sums at a time hide the latency of FMA.
  constexpr int kVectors = 8 / kPixels;
  int64_t channel = 0;
  for (; channel + kVectors * kLanes <= channels; channel += kVectors * kLanes) {
    sum_vectors.template operator()<kVectors>(channel, AllLanes());
  }
  for_vectors(channel, channels,
              [&](int64_t at, auto lanes) { sum_vectors.template operator()<1>(at, lanes); });
}

void convolve_line(const ConvolutionArguments& a, int64_t line, int64_t first_row, float* buffer) {
  constexpr int kPixels = 4;
  constexpr int64_t kMostChannels = 1024;
  constexpr int64_t kBlockElements = 4096;  // stays in L1 until the epilogue
  const Taps down(a.height, line % a.height.output);
  const float* image = static_cast<const float*>(a.image) +
                       line / a.height.output * a.height.input * a.width.input * a.channels;
  for (int64_t channel = 0; channel < a.channels; channel += kMostChannels) {
    const int64_t channels = smaller(kMostChannels, a.channels - channel);
    const int64_t step = round_up(channels, kPanel);
    const int64_t span = round_up(kBlockElements / step, kPixels);
    for (int64_t first = 0; first < a.width.output; first += span) {
      const int64_t count = smaller(span, a.width.output - first);
      for (int64_t pixel = 0; pixel < count;) {
        const Taps across(a.width, first + pixel);
        const bool shares = pixel + kPixels <= count && across.first == 0 &&
                            Taps(a.width, first + pixel + kPixels - 1).end == a.width.kernel;
        const auto sum = shares
                             ? (a.width.kernel == 3 ? sum_taps<kPixels, 3> : sum_taps<kPixels, 0>)
                             : sum_taps<1, 0>;
        sum(a, image, down, across, channel, channels, buffer + pixel * step, step);
        pixel += shares ? kPixels : 1;
      }
      a.epilogue.apply(a.epilogue.arguments,
                       {buffer, step, first_row + first, count, channel, channels});
    }
  }
}

}  // namespace

void convolve_depthwise(const ConvolutionArguments& arguments, Range lines, int64_t first_row,
                        void* scratch) {
  for (int64_t line = 0; line < lines.count; ++line) {
    convolve_line(arguments, lines.first + line, first_row + line * arguments.width.output,
                  static_cast<float*>(scratch));
  }
}

void depthwise_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  constexpr int64_t kTasksPerThread = 2;
  const int64_t lines = arguments.batch * arguments.height.output;
  const double work = static_cast<double>(lines * arguments.width.output * arguments.channels) *
                      static_cast<double>(arguments.height.kernel * arguments.width.kernel);
  const int64_t threads = workers.useful(work);
  const int64_t tasks =
      smaller(lines, workers.briefly(threads * kTasksPerThread * arguments.batch, work));
  workers.run(threads, tasks, [&](int64_t task, void* scratch) {
    const Range part = part_of(lines, 1, tasks, task);
    convolve_depthwise(arguments, part, part.first * arguments.width.output, scratch);
  });
}

}  // namespace symtrace::rt
