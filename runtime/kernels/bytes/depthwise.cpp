// A depthwise convolution of bytes. For a piece of one line of the result, the lines that it reads
// are first interleaved, so that a word holds four lines of one channel. A dot product then takes a
// whole column of a 3 by 3 filter.
#include "runtime/common/strided.h"
#include "runtime/kernels/bytes/rounding.h"
#include "runtime/kernels/bytes/steps.h"
#include "runtime/kernels/scratch.h"
#include "runtime/simd/shuffle.h"

namespace symtrace::rt {
namespace {

constexpr int kVectorBytes = sizeof(Words);

/// Alternates the elements of two vectors, in one half of each 16 bytes.
template <class T, int kHalf>
Words zipped(Words a, Words b) {
  constexpr int kCount = kVectorBytes / sizeof(T);
  constexpr int kTogether = 16 / sizeof(T);
  using Elements = typename VectorOf<T, kCount>::Type;
  return __builtin_bit_cast(
      Words, shuffle(__builtin_bit_cast(Elements, a), __builtin_bit_cast(Elements, b), [](int i) {
        return i / kTogether * kTogether + kHalf * kTogether / 2 + i % kTogether / 2 +
               i % 2 * kCount;
      }));
}

/// Word i of the result holds byte i of each of the lines.
[[gnu::flatten]] void interleave_lines(int32_t* to, const uint8_t* const (&given)[kBytesInWord],
                                       int64_t count) {
  const uint8_t* const lines[] = {given[0], given[1], given[2], given[3]};
  if (count < kVectorBytes) {
    for_vectors(0, count, [&](int64_t at, auto lanes) {
      const auto line = [&](int index) { return load_extended(lines[index] + at, lanes); };
      store(to + at, line(0) | line(1) << 8 | line(2) << 16 | line(3) << 24, lanes);
    });
    return;
  }
  for (int64_t next = 0; next < count; next += kVectorBytes) {
    const int64_t at = smaller(next, count - kVectorBytes);
    // Zipping stays within each 16 bytes, so the words first go where it will want them.
    const auto line = [&](int index) {
      const Words words = load_words(reinterpret_cast<const char*>(lines[index] + at));
      return shuffle(words, words, [](int i) { return i % 4 * (kLanes / 4) + i / 4; });
    };
    const Words read[] = {line(0), line(1), line(2), line(3)};
    const Words low[] = {zipped<uint8_t, 0>(read[0], read[1]),
                         zipped<uint8_t, 0>(read[2], read[3])};
    const Words high[] = {zipped<uint8_t, 1>(read[0], read[1]),
                          zipped<uint8_t, 1>(read[2], read[3])};
    store(to + at, zipped<uint16_t, 0>(low[0], low[1]));
    store(to + at + kLanes, zipped<uint16_t, 1>(low[0], low[1]));
    store(to + at + 2 * kLanes, zipped<uint16_t, 0>(high[0], high[1]));
    store(to + at + 3 * kLanes, zipped<uint16_t, 1>(high[0], high[1]));
  }
}

/// The sizes of a piece, and one worker's buffers for it.
class Pieces {
 public:
  Pieces(const ByteConvolutionArguments& arguments, void* memory)
      : arguments_(arguments),
        most_(most_pixels(arguments)),
        layers_(ceil_div(arguments.height.kernel, kBytesInWord)),
        layer_words_(round_up(span_of(most_) * arguments.channels + kPanel, kPanel)),
        sums_step_(round_up(arguments.channels, kPanel)) {
    Scratch scratch(memory);
    words_ = scratch.take<int32_t>(layers_ * layer_words_);
    sums_ = scratch.take<int32_t>(most_ * sums_step_);
    border_ = scratch.take<uint8_t>(span_of(most_) * arguments.channels);
  }

  static int64_t most_pixels(const ByteConvolutionArguments& arguments) {
    const int64_t words = kDepthwiseTile * arguments.width.stride * arguments.channels;
    const int64_t tiles = ceil_div(arguments.width.output, kDepthwiseTile);
    return kDepthwiseTile * ceil_div(tiles, ceil_div(tiles, larger(kDepthwiseWords / words, 1)));
  }

  /// Interleaves what some pixels of a line of the result read.
  void gather(int64_t image, int64_t line, Range pixels) {
    const ConvolutionAxis& height = arguments_.height;
    const ConvolutionAxis& width = arguments_.width;
    const int64_t channels = arguments_.channels;
    if (image_ < 0 || (image != image_ && arguments_.border.strides[0] != 0)) {
      fill_border(arguments_, image_ = image, span_of(most_), border_);
    }
    const int64_t start = pixels.first * width.stride - width.padding;
    const int64_t span = span_of(pixels.count);
    const int64_t begin = smaller(larger(-start, 0), span);
    const int64_t end = larger(smaller(span, width.input - start), begin);
    const uint8_t* const outside[] = {border_, border_, border_, border_};
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const uint8_t* lines[kBytesInWord];
      for (int64_t byte = 0; byte < kBytesInWord; ++byte) {
        const int64_t tap = smaller(layer * kBytesInWord + byte, height.kernel - 1);
        const int64_t y = line * height.stride + tap * height.dilation - height.padding;
        const int64_t pixel = (image * height.input + y) * width.input + start + begin;
        const bool is_inside = y >= 0 && y < height.input && begin < end;
        lines[byte] = is_inside ? arguments_.image + pixel * channels : border_;
      }
      int32_t* const to = words_ + layer * layer_words_;
      interleave_lines(to, outside, begin * channels);
      interleave_lines(to + begin * channels, lines, (end - begin) * channels);
      interleave_lines(to + end * channels, outside, (span - end) * channels);
    }
  }

  /// Makes those pixels, which are the rows from `first_row` on.
  template <class Step>
  [[gnu::flatten, gnu::noinline]] void convolve(int64_t first_row, int64_t pixels) const {
    const int64_t channels = arguments_.channels;
    const int64_t layers = layers_;
    const int64_t layer_words = layer_words_;
    const int64_t taps = arguments_.width.kernel;
    const int64_t tap_step = arguments_.width.dilation * channels;
    const int64_t pixel_step = arguments_.width.stride * channels;
    const ByteResult rounded = arguments_.rounded;
    const bool rounds = kRoundsInRegisters && rounded.table != nullptr;
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const char* const filters = reinterpret_cast<const char*>(arguments_.weights) +
                                  channel / kPanel * taps * layers * Packing::kRowBytes +
                                  channel % kPanel * kBytesInWord;
      const Words first = first_sum<Step>(filters, taps * layers);
      for (int64_t left = 0; left < pixels; left += kDepthwiseTile) {
        Words sums[kDepthwiseTile][1];
        for_each_sum<kDepthwiseTile, 1>([&](int row, int v) { sums[row][v] = pinned(first); });
        for (int64_t layer = 0; layer < layers; ++layer) {
          const int32_t* words = words_ + layer * layer_words + left * pixel_step + channel;
          const char* weights = filters + layer * Packing::kRowBytes;
          for (int64_t tap = 0; tap < taps; ++tap) {
            const int32_t* const later = opaque(words + 3 * pixel_step);
            multiply_word<Step>(
                sums,
                [&](int row) {
                  return load(row < 3 ? words + row * pixel_step : later + (row - 3) * pixel_step);
                },
                [&](int /*v*/) { return load_words(weights); });
            words = opaque(words + tap_step);
            weights += layers * Packing::kRowBytes;
          }
        }
        const bool is_whole = left + kDepthwiseTile <= pixels && channel + kLanes <= channels;
        if (rounds && is_whole && round_tile(sums, rounded, first_row + left, channel)) {
          continue;
        }
        int32_t* const to = sums_ + left * sums_step_ + channel;
        const int64_t step = sums_step_;
        for_each_sum<kDepthwiseTile, 1>(
            [&](int row, int v) { store(to + row * step, sums[row][v]); });
        if (rounds) {
          round_sums(arguments_.rounded,
                     {to, step, first_row + left, smaller(kDepthwiseTile, pixels - left), channel,
                      smaller(kLanes, channels - channel)});
        }
      }
    }
    const Block block{sums_, sums_step_, first_row, pixels, 0, channels};
    if (rounded.table == nullptr) {
      arguments_.epilogue.apply(arguments_.epilogue.arguments, block);
    } else if (!rounds) {
      round_sums(arguments_.rounded, block);
    }
  }

  int64_t most() const { return most_; }

 private:
  /// How many pixels of the image so many of the result read.
  int64_t span_of(int64_t pixels) const {
    const ConvolutionAxis& width = arguments_.width;
    return (pixels - 1) * width.stride + (width.kernel - 1) * width.dilation + 1;
  }

  const ByteConvolutionArguments& arguments_;
  int64_t most_;
  int64_t layers_;  // each of four lines of the filter
  int64_t layer_words_;
  int64_t sums_step_;
  int32_t* words_;
  int32_t* sums_;
  uint8_t* border_;
  int64_t image_ = -1;  // whose border that is
};

}  // namespace

template <Dot kDot>
void byte_depthwise(const Workers& workers, const ByteConvolutionArguments& arguments) {
  const int64_t height = arguments.height.output;
  const int64_t width = arguments.width.output;
  const int64_t elements = arguments.batch * height * width * arguments.channels;
  clear_losses(arguments.rounded);
  if (elements == 0) {
    return;
  }
  const int64_t grid[] = {arguments.batch, height, ceil_div(width, Pieces::most_pixels(arguments))};
  const double work = static_cast<double>(elements) *
                      static_cast<double>(arguments.height.kernel * arguments.width.kernel);
  for_each_range(workers, element_count(grid, 3), work, [&](Range range, void* scratch) {
    Pieces pieces(arguments, scratch);
    Odometer<3> at(grid, 3, range.first);
    for (int64_t done = 0; done < range.count; ++done, at.advance()) {
      const int64_t left = at[2] * pieces.most();
      const int64_t pixels = smaller(pieces.most(), width - left);
      pieces.gather(at[0], at[1], {left, pixels});
      pieces.convolve<ByteStep<kDot>>((at[0] * height + at[1]) * width + left, pixels);
    }
  });
}

#define X(dot) \
  template void byte_depthwise<Dot::dot>(const Workers&, const ByteConvolutionArguments&);
SYMTRACE_BYTE_DOTS(X)
#undef X

}  // namespace symtrace::rt
