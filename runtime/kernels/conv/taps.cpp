#include "runtime/kernels/conv/taps.h"

#include "runtime/common/strided.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {
namespace {

/// So many channels of a strip of weights stay in the first cache, or with AVX-512 in the second.
constexpr int64_t kChannels = 256;
constexpr int64_t kStrip = kMostPanels * kPanel;

/// Those of `results` for which `tap` lies inside the image.
Range inside_for(const ConvolutionAxis& axis, int64_t tap, Range results) {
  const int64_t origin = tap * axis.dilation - axis.padding;
  const int64_t first = larger(results.first, ceil_div(larger(-origin, 0), axis.stride));
  const int64_t end =
      smaller(results.first + results.count, ceil_div(larger(axis.input - origin, 0), axis.stride));
  return {first, larger(end - first, 0)};
}

int64_t place_in_image(const ConvolutionAxis& axis, int64_t tap, int64_t result) {
  return result * axis.stride + tap * axis.dilation - axis.padding;
}

/// One task: whole lines of a slice or part of one line, for some filters of a group.
struct TapBlock {
  const ConvolutionArguments& a;
  int64_t image;
  int64_t slice;
  Range lines;
  Range pixels;
  int64_t group;
  Range filters;
  float* result;

  int64_t panels() const { return ceil_div(filters.count, kPanel); }
  /// An odd number of panels keeps a tile's rows out of each other's cache sets.
  int64_t result_step() const { return (panels() | 1) * kPanel; }

  void run() const {
    const int64_t count = lines.count * pixels.count;
    __builtin_memset(result, 0, static_cast<size_t>(count * result_step()) * sizeof(float));
    const int64_t kernel[] = {a.slices.kernel, a.height.kernel, a.width.kernel};
    Odometer<3> tap(kernel, 3);
    for (int64_t index = 0; index < element_count(kernel, 3); ++index, tap.advance()) {
      stop_point();
      add_tap(index, tap);
    }
    const int64_t line = (image * a.slices.output + slice) * a.height.output + lines.first;
    a.epilogue.apply(a.epilogue.arguments,
                     {result, result_step(), line * a.width.output + pixels.first, count,
                      filters.first, filters.count});
  }

  void add_tap(int64_t index, const Odometer<3>& tap) const {
    const Range down = inside_for(a.height, tap[1], lines);
    const Range across = inside_for(a.width, tap[2], pixels);
    if (inside_for(a.slices, tap[0], {slice, 1}).count * down.count * across.count == 0) {
      return;
    }
    const int64_t channels = a.channels / a.groups;
    const int64_t panel_step =
        a.slices.kernel * a.height.kernel * a.width.kernel * channels * kPanel;
    const int64_t z = image * a.slices.input + place_in_image(a.slices, tap[0], slice);
    const int64_t y = z * a.height.input + place_in_image(a.height, tap[1], down.first);
    const int64_t x = y * a.width.input + place_in_image(a.width, tap[2], across.first);
    const float* const from =
        static_cast<const float*>(a.image) + x * a.channels + group * channels;
    const float* const weights = static_cast<const float*>(a.weights.data) +
                                 filters.first / kPanel * panel_step + index * channels * kPanel;
    float* const to =
        result +
        ((down.first - lines.first) * pixels.count + across.first - pixels.first) * result_step();
    const int64_t line_step = a.height.stride * a.width.input * a.channels;
    const int64_t width = panels_for(across.count);
    const int64_t parts = ceil_div(channels, kChannels);
    for (int64_t part = 0; part < parts; ++part) {
      const Range depth = part_of(channels, kPanel, parts, part);
      for (int64_t panel = 0; panel < panels(); panel += width) {
        const float* const strip = weights + panel * panel_step + depth.first * kPanel;
        const float* const next = panel + width < panels()
                                      ? strip + width * panel_step
                                      : weights + (depth.first + depth.count) * kPanel;
        for (int64_t line = 0; line < down.count; ++line) {
          multiply<Layout::Strided, float>(
              {from + line * line_step + depth.first, a.width.stride * a.channels, 1, strip,
               panel_step, to + line * pixels.count * result_step() + panel * kPanel, result_step(),
               depth.count, true, line + 1 == down.count ? next : nullptr},
              across.count, smaller(width, panels() - panel));
        }
      }
    }
  }
};

/// How many blocks lie along each axis, the fastest last.
enum Axis : uint8_t { kBatch, kSlices, kLines, kPixels, kGroups, kFilters, kAxes };

/// Makes the blocks smaller until the threads get equal shares, or enough to even out.
void cut_for(int64_t threads, const ConvolutionArguments& a, int64_t (&grid)[kAxes]) {
  constexpr int64_t kEvenEnough = 8;
  while (threads > 1) {
    const int64_t tasks = element_count(grid, kAxes);
    const int64_t lines = a.height.output / grid[kLines];
    const int64_t pixels = a.width.output / grid[kPixels];
    const int64_t filters = a.filters / a.groups / grid[kFilters];
    if (tasks >= threads * (tasks % threads == 0 ? 2 : kEvenEnough)) {
      return;
    }
    if (filters >= 2 * kStrip && (filters >= lines * pixels || lines == 1)) {
      grid[kFilters] *= 2;
    } else if (lines > 1) {
      ++grid[kLines];
    } else if (grid[kLines] == a.height.output && pixels >= 4 * kTileRows) {
      ++grid[kPixels];
    } else {
      return;
    }
  }
}

}  // namespace

void tap_convolution(const Workers& workers, const ConvolutionArguments& a) {
  const int64_t results = a.batch * a.slices.output * a.height.output * a.width.output * a.filters;
  if (results == 0) {
    return;
  }
  const int64_t filters = a.filters / a.groups;
  const int64_t depth = a.slices.kernel * a.height.kernel * a.width.kernel * a.channels / a.groups;
  const int64_t threads =
      workers.useful(static_cast<double>(results) * static_cast<double>(depth) / 4);
  int64_t grid[kAxes] = {a.batch,
                         a.slices.output,
                         ceil_div(a.height.output, larger(kTapPixels / a.width.output, 1)),
                         ceil_div(a.width.output, kTapPixels),
                         a.groups,
                         ceil_div(filters, kTapFilters)};
  cut_for(threads, a, grid);
  workers.run(threads, element_count(grid, kAxes), [&](int64_t task, void* scratch) {
    const Odometer<kAxes> at(grid, kAxes, task);
    Range own = part_of(filters, kStrip, grid[kFilters], at[kFilters]);
    own.first += at[kGroups] * filters;
    TapBlock{a,
             at[kBatch],
             at[kSlices],
             part_of(a.height.output, 1, grid[kLines], at[kLines]),
             part_of(a.width.output, kTileRows, grid[kPixels], at[kPixels]),
             at[kGroups],
             own,
             static_cast<float*>(scratch)}
        .run();
  });
}

}  // namespace symtrace::rt
