// Convolution with one filter for each channel: a vector of channels at a time, and no product.
#include "runtime/kernels/conv/depthwise.h"

#include "runtime/common/strided.h"
#include "runtime/kernels/conv/inside.h"
#include "runtime/kernels/scratch.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {
namespace {

/// Their sums, a line of seven weights and a pixel fit in sixteen registers.
constexpr int kPixels = 7;
constexpr int64_t kMostChannels = 512;
static_assert(kPixels * kMostChannels <= kDepthwiseBlock);

/// A line of the image, and the line of the filter that meets it.
struct Line {
  const float* pixels;
  const float* weights;
};
static_assert(sizeof(Line) + sizeof(uint32_t) <= kDepthwiseScratchBytesPerTap);

/// kPixels neighbouring results.
struct Tile {
  const ConvolutionArguments& a;
  const Line* lines;
  int64_t line_count;
  int64_t left;  // where the first window starts
  Range channels;
  float* result;
  int64_t result_step;
  uint32_t* masks;  // room for one for each tap of a line
};

/// Calls `add_line(sums, pixels, weights, lanes)` for each line and each vector of channels.
template <class AddLine>
void sum_lines(const Tile& tile, const AddLine& add_line) {
  const Line* const lines = tile.lines;
  const Line* const end = lines + tile.line_count;
  const int64_t first_channel = tile.channels.first;
  const int64_t first_pixel = tile.left * tile.a.channels + first_channel;
  float* const result = tile.result;
  const int64_t result_step = tile.result_step;
  for_vectors(0, tile.channels.count, [&](int64_t channel, auto lanes) {
    Floats sums[kPixels] = {};
    for (const Line* line = lines; line != end; ++line) {
      add_line(sums, line->pixels + first_pixel + channel, line->weights + first_channel + channel,
               lanes);
    }
#pragma GCC unroll 7
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      store(result + pixel * result_step + channel, sums[pixel]);
    }
  });
}

/// With no dilation, the windows overlap, and each pixel is loaded once for all that hold it.
template <int kWidth, int kStride>
[[gnu::flatten]] void slide_over(const Tile& tile) {
  constexpr int kSpan = (kPixels - 1) * kStride + kWidth;
  const int64_t step = tile.a.channels;
  const auto sum = [&](auto inside) {
    sum_lines(tile, [&](auto& sums, const float* pixels, const float* weights, auto lanes) {
      Floats taps[kWidth];
#pragma GCC unroll 7
      for (int tap = 0; tap < kWidth; ++tap) {
        taps[tap] = load(weights + tap * step, lanes);
      }
#pragma GCC unroll 20
      for (int at = 0; at < kSpan; ++at) {
        if (((inside >> at) & 1) == 0) {
          continue;
        }
        const Floats value = load(pixels + at * step, lanes);
#pragma GCC unroll 7
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          if (const int tap = at - pixel * kStride; tap >= 0 && tap < kWidth) {
            sums[pixel] = multiply_add(value, taps[tap], sums[pixel]);
          }
        }
      }
    });
  };
  const uint32_t inside = inside_bits(tile.left, 1, kSpan, tile.a.width.input);
  inside == low_bits(kSpan) ? sum(std::integral_constant<uint32_t, low_bits(kSpan)>()) : sum(inside);
}

[[gnu::flatten]] void sum_tap_by_tap(const Tile& tile) {
  const ConvolutionAxis width = tile.a.width;
  const int64_t step = tile.a.channels;
  const int64_t tap_step = width.dilation * step;
  const int64_t pixel_step = width.stride * step;
  uint32_t* const masks = tile.masks;
  const auto sum = [&](const auto& mask_of) {
    sum_lines(tile, [&](auto& sums, const float* pixels, const float* weights, auto lanes) {
      for (int64_t tap = 0; tap < width.kernel; ++tap, pixels += tap_step, weights += step) {
        const Floats weight = load(weights, lanes);
        const uint32_t inside = mask_of(tap);
#pragma GCC unroll 7
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          if (((inside >> pixel) & 1) != 0) {
            sums[pixel] =
                multiply_add(load(pixels + pixel * pixel_step, lanes), weight, sums[pixel]);
          }
        }
      }
    });
  };
  const int64_t reach = (kPixels - 1) * width.stride + (width.kernel - 1) * width.dilation;
  if (tile.left >= 0 && tile.left + reach < width.input) {
    return sum([](int64_t /*tap*/) { return low_bits(kPixels); });
  }
  for (int64_t tap = 0; tap < width.kernel; ++tap) {
    masks[tap] = inside_bits(tile.left + tap * width.dilation, width.stride, kPixels, width.input);
  }
  sum([&](int64_t tap) { return masks[tap]; });
}

using TileFunction = void (*)(const Tile& tile);

TileFunction tile_function(const ConvolutionAxis& width) {
  constexpr struct {
    int64_t kernel;
    int64_t stride;
    TileFunction function;
  } kSliding[] = {{3, 1, slide_over<3, 1>},
                  {3, 2, slide_over<3, 2>},
                  {5, 1, slide_over<5, 1>},
                  {5, 2, slide_over<5, 2>},
                  {7, 1, slide_over<7, 1>}};
  for (const auto& each : kSliding) {
    if (width.kernel == each.kernel && width.stride == each.stride && width.dilation == 1) {
      return each.function;
    }
  }
  return sum_tap_by_tap;
}

/// Cuts each line of the result into blocks that stay in the first cache until the epilogue.
class LineBlocks {
 public:
  LineBlocks(const ConvolutionArguments& arguments, const LineRing& image, int64_t most_channels)
      : a_(arguments),
        image_(image),
        sum_(tile_function(a_.width)),
        grid_{a_.batch, a_.slices.output, a_.height.output},
        chunks_(ceil_div(a_.channels, most_channels)),
        step_(round_up(ceil_div(a_.channels, chunks_), kPanel)),
        pixels_(kDepthwiseBlock / step_ / kPixels * kPixels),
        spans_(ceil_div(a_.width.output, pixels_)) {}

  /// How many blocks lie along the channels, and along a line.
  int64_t chunks() const { return chunks_; }
  int64_t spans() const { return spans_; }

  /// `blocks` count along a line, and on through the lines. `shift` is added to the epilogue's
  /// rows.
  void run(int64_t chunk, Range blocks, int64_t shift, void* memory) const {
    Scratch scratch(memory);
    float* const buffer = scratch.take<float>(kDepthwiseBlock);
    Line* const lines = scratch.take<Line>(a_.slices.kernel * a_.height.kernel);
    const Range channels = part_of(a_.channels, kPanel, chunks_, chunk);
    Tile tile{a_, lines, 0, 0, channels, buffer, step_, scratch.rest<uint32_t>()};
    int64_t line = blocks.first / spans_;
    int64_t span = blocks.first % spans_;
    Odometer<3> place(grid_, 3, line);
    for (int64_t done = 0; done < blocks.count; span = 0, ++line, place.advance()) {
      tile.line_count = find_lines(place, lines);
      for (; span < spans_ && done < blocks.count; ++span, ++done) {
        const int64_t first = span * pixels_;
        const int64_t count = smaller(pixels_, a_.width.output - first);
        for (int64_t pixel = 0; pixel < count; pixel += kPixels) {
          tile.left = (first + pixel) * a_.width.stride - a_.width.padding;
          tile.result = buffer + pixel * step_;
          sum_(tile);
        }
        a_.epilogue.apply(a_.epilogue.arguments,
                          {buffer, step_, line * a_.width.output + first + shift, count,
                           channels.first, channels.count});
      }
    }
  }

 private:
  /// Lists those that miss the padding, and says how many they are.
  int64_t find_lines(const Odometer<3>& place, Line* lines) const {
    const ConvolutionAxis& slices = a_.slices;
    const ConvolutionAxis& height = a_.height;
    const auto* weights = static_cast<const float*>(a_.weights.data);
    int64_t count = 0;
    for (int64_t slice = 0; slice < slices.kernel; ++slice) {
      const int64_t z = place[1] * slices.stride + slice * slices.dilation - slices.padding;
      for (int64_t row = 0; row < height.kernel; ++row, weights += a_.width.kernel * a_.channels) {
        const int64_t y = place[2] * height.stride + row * height.dilation - height.padding;
        if (z >= 0 && z < slices.input && y >= 0 && y < height.input) {
          int64_t at = (place[0] * slices.input + z) * height.input + y - image_.first;
          at = at < image_.places ? at : at % image_.places;
          lines[count++] = {image_.data + at * a_.width.input * a_.channels, weights};
        }
      }
    }
    return count;
  }

  const ConvolutionArguments& a_;
  LineRing image_;
  TileFunction sum_;
  int64_t grid_[3];
  int64_t chunks_;
  int64_t step_;
  int64_t pixels_;
  int64_t spans_;
};

}  // namespace

void convolve_depthwise(const ConvolutionArguments& arguments, const LineRing& image, Range lines,
                        int64_t first_row, void* scratch) {
  const LineBlocks blocks(arguments, image, kMostChannels);
  for (int64_t chunk = 0; chunk < blocks.chunks(); ++chunk) {
    blocks.run(chunk, {lines.first * blocks.spans(), lines.count * blocks.spans()},
               first_row - lines.first * arguments.width.output, scratch);
  }
}

void depthwise_convolution(const Workers& workers, const ConvolutionArguments& a) {
  const int64_t lines = a.batch * a.slices.output * a.height.output;
  const int64_t pixels = lines * a.width.output;
  if (pixels == 0 || a.channels == 0) {
    return;
  }
  // The product before it shares a small image out by channels, so those lie in one core's cache.
  constexpr int64_t kSharedChannels = 8 * kPanel;
  const LineBlocks blocks(a, whole_image(a),
                          pixels <= kBlockRows ? kSharedChannels : kMostChannels);
  const int64_t each = lines * blocks.spans();
  const double work = static_cast<double>(pixels * a.channels) *
                      static_cast<double>(a.slices.kernel * a.height.kernel * a.width.kernel);
  for_each_range(workers, blocks.chunks() * each, work, [&](Range own, void* scratch) {
    for (int64_t at = own.first, end = at + own.count; at < end;) {
      const Range part{at % each, smaller(each - at % each, end - at)};
      blocks.run(at / each, part, 0, scratch);
      at += part.count;
    }
  });
}

}  // namespace symtrace::rt
