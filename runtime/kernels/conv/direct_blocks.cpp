#include "runtime/kernels/conv/direct_blocks.h"

#include "runtime/kernels/micro/pixel_tile.h"

namespace symtrace::rt {
namespace {

/// The largest of the nearly equal parts of `extent` that are each at most `most`.
int64_t even_part(int64_t extent, int64_t most) {
  return ceil_div(extent, ceil_div(extent, larger(most, 1)));
}

bool can_slide(const DirectArguments& a) {
  const ConvolutionAxis& height = a.axes[1];
  const int64_t width = a.axes[2].output;
  return a.channels == 1 && a.filters == 1 && height.stride == 1 && height.dilation == 1 &&
         (height.kernel == 3 || height.kernel == 5 || height.kernel == 7) &&
         height.output >= kSlidingLines && 2 * width > round_up(width, kLanes);
}

}  // namespace

DirectBlocks::DirectBlocks(const DirectArguments& a, int64_t threads)
    : slides(can_slide(a)),
      taps(a.axes[0].kernel * a.axes[1].kernel * a.axes[2].kernel),
      channels(even_part(larger(a.channels, 1), smaller(kDirectFilters, kDirectDepth / taps))),
      groups(1),
      filters(smaller(a.filters, round_up(even_part(a.filters, kDirectFilters), kPanel))) {
  const bool is_transposed = a.image.strides[1] == 1 || !a.is_planar;
  if (is_transposed && channels > kLanes && channels < a.channels) {
    channels -= channels % kLanes;
  }
  if (channels >= a.channels && filters == a.filters) {
    // A transposition moves a panel of channels at once, whichever groups they are in.
    const int64_t wanted = is_transposed ? ceil_div(kPanel, smaller(channels, filters)) : 1;
    groups = smaller(smaller(wanted, a.groups), kDirectFilters / larger(channels, filters));
    groups = larger(smaller(groups, kDirectImage / 2 / (channels * taps)), 1);
  }
  const int64_t pixels = smaller(kDirectPixels, kDirectResult / (groups * filters) - 2 * kPanel);
  int64_t width = even_part(a.axes[2].output, slides ? pixels / (2 * kSlidingLines) : pixels);
  int64_t lines = even_part(a.axes[1].output, pixels / width);
  while (!lay_out(a, lines, width) && (lines > 1 || width > 1)) {
    lines > 1 ? lines = even_part(a.axes[1].output, lines * 7 / 8)
              : width = even_part(a.axes[2].output, width * 7 / 8);
  }
  // Smaller blocks, until the threads get equal shares.
  constexpr int64_t kEvenEnough = 8;
  constexpr int64_t kLeastPixels = 6 * kLanes;
  while (tasks() % threads != 0 && tasks() < kEvenEnough * threads) {
    const DirectBlocks fitting = *this;
    if (lines > 1 && lines * width >= 2 * kLeastPixels) {
      lines = even_part(a.axes[1].output, lines - 1);
    } else if (lines == 1 && width >= 2 * kLeastPixels) {
      width = even_part(a.axes[2].output, width - 1);
    } else if (groups == 1 && filters >= 2 * kPanel) {
      filters = round_up(filters / 2, kPanel);
    } else {
      break;
    }
    if (!lay_out(a, lines, width)) {  // fewer lines can share less of their padding
      *this = fitting;
      break;
    }
  }
}

bool DirectBlocks::lay_out(const DirectArguments& a, int64_t lines, int64_t width) {
  axes[0] = {a.axes[0], 1};
  axes[1] = {a.axes[1], lines};
  axes[2] = {a.axes[2], width};
  const ConvolutionAxis& across = a.axes[2];
  line_step = axes[2].span;
  if (across.stride == 1 && width == across.output && !axes[2].is_by_tap) {
    // The zeros after one line serve as those before the next.
    const int64_t after = axes[2].span - across.padding - across.input;
    line_step -= larger(smaller(smaller(across.padding, after), axes[2].span - width), 0);
  }
  plane_step = (axes[1].span - 1) * line_step + axes[2].span;
  // The last vector reads past the last plane. An odd number of panels spreads over the cache sets.
  const int64_t planes = axes[0].planes * axes[1].planes * axes[2].planes;
  channel_step = round_up(planes * plane_step + kLanes, kPanel) | kPanel;
  filter_step = round_up(vectors(lines, width) * kLanes, kPanel) | kPanel;
  const int64_t counts[] = {a.batch,
                            a.axes[0].output,
                            ceil_div(a.axes[1].output, lines),
                            ceil_div(across.output, width),
                            ceil_div(a.groups, groups),
                            ceil_div(a.filters, filters)};
  __builtin_memcpy(grid, counts, sizeof grid);
  return groups * channels * channel_step <= kDirectImage &&
         groups * filters * filter_step <= kDirectResult;
}

}  // namespace symtrace::rt
