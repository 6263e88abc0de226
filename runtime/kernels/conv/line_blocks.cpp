#include "runtime/kernels/conv/line_blocks.h"

#include "runtime/common/strided.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kMostFilters = 512;
static_assert(kTilePixels * kMostFilters <= kDepthwiseBlock);
static_assert(sizeof(Line) + sizeof(uint32_t) <= kDepthwiseScratchBytesPerTap);

/// Cuts each line of the result into blocks that stay in the first cache until the epilogue.
class LineBlocks {
 public:
  LineBlocks(const ConvolutionArguments& arguments, LineKernel kernel, const LineRing& image,
             int64_t most_filters)
      : a_(arguments),
        image_(image),
        kernel_(kernel),
        grid_{a_.batch, a_.slices.output, a_.height.output},
        chunks_(ceil_div(a_.filters, most_filters)),
        step_(round_up(ceil_div(a_.filters, chunks_), kPanel)),
        pixels_(kDepthwiseBlock / step_ / kTilePixels * kTilePixels),
        spans_(ceil_div(a_.width.output, pixels_)) {}

  /// How many blocks lie along the filters, and along a line.
  int64_t chunks() const { return chunks_; }
  int64_t spans() const { return spans_; }

  /// `blocks` count along a line, and on through the lines. `shift` is added to the epilogue's
  /// rows.
  void run(int64_t chunk, Range blocks, int64_t shift, void* memory) const {
    Scratch scratch(memory);
    float* const buffer = scratch.take<float>(kDepthwiseBlock);
    Line* const lines = scratch.take<Line>(a_.slices.kernel * a_.height.kernel);
    const Range filters = part_of(a_.filters, kPanel, chunks_, chunk);
    LineTile tile{a_, lines, 0, 0, filters, buffer, step_, scratch.rest<uint32_t>()};
    int64_t line = blocks.first / spans_;
    int64_t span = blocks.first % spans_;
    Odometer<3> place(grid_, 3, line);
    for (int64_t done = 0; done < blocks.count; span = 0, ++line, place.advance()) {
      tile.line_count = find_lines(place, lines);
      for (; span < spans_ && done < blocks.count; ++span, ++done) {
        const int64_t first = span * pixels_;
        const int64_t count = smaller(pixels_, a_.width.output - first);
        for (int64_t pixel = 0; pixel < count; pixel += kTilePixels) {
          tile.left = (first + pixel) * a_.width.stride - a_.width.padding;
          tile.result = buffer + pixel * step_;
          kernel_.sum(tile);
        }
        a_.epilogue.apply(a_.epilogue.arguments,
                          {buffer, step_, line * a_.width.output + first + shift, count,
                           filters.first, filters.count});
      }
    }
  }

 private:
  /// Lists those that miss the padding, and says how many they are.
  int64_t find_lines(const Odometer<3>& place, Line* lines) const {
    const ConvolutionAxis& slices = a_.slices;
    const ConvolutionAxis& height = a_.height;
    const auto* weights = static_cast<const float*>(a_.weights.data);
    const int64_t weight_step = a_.width.kernel * kernel_.tap_step;
    int64_t count = 0;
    for (int64_t slice = 0; slice < slices.kernel; ++slice) {
      const int64_t z = place[1] * slices.stride + slice * slices.dilation - slices.padding;
      for (int64_t row = 0; row < height.kernel; ++row, weights += weight_step) {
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
  LineKernel kernel_;
  int64_t grid_[3];
  int64_t chunks_;
  int64_t step_;
  int64_t pixels_;
  int64_t spans_;
};

}  // namespace

void convolve_band(const ConvolutionArguments& arguments, LineKernel kernel, const LineRing& image,
                   Range lines, int64_t first_row, void* scratch) {
  const LineBlocks blocks(arguments, kernel, image, kMostFilters);
  for (int64_t chunk = 0; chunk < blocks.chunks(); ++chunk) {
    blocks.run(chunk, {lines.first * blocks.spans(), lines.count * blocks.spans()},
               first_row - lines.first * arguments.width.output, scratch);
  }
}

void convolve_by_lines(const Workers& workers, const ConvolutionArguments& a, LineKernel kernel) {
  const int64_t lines = a.batch * a.slices.output * a.height.output;
  const int64_t pixels = lines * a.width.output;
  if (pixels == 0 || a.filters == 0) {
    return;
  }
  // The product before it shares a small image out by channels, so those lie in one core's cache.
  // And a group's filters have more weights to keep there.
  constexpr int64_t kFewFilters = 8 * kPanel;
  const bool takes_few = pixels <= kBlockRows || kernel.group_channels > 1;
  const LineBlocks blocks(a, kernel, whole_image(a), takes_few ? kFewFilters : kMostFilters);
  const int64_t each = lines * blocks.spans();
  const double work = static_cast<double>(pixels * a.filters * kernel.group_channels) *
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
