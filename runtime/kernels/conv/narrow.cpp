#include "runtime/kernels/conv/narrow.h"

#include "runtime/kernels/conv/line_taps.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

NarrowGroups groups_of(const ConvolutionArguments& a) {
  return {a.groups, a.channels / a.groups, a.filters / a.groups, kLanes};
}

/// The lanes take their channels from one load, or else from one or two broadcasts.
template <class Way, bool kPermutes>
struct Narrow {
  [[gnu::flatten]] static void sum(const LineTile& tile) {
    const ConvolutionArguments& a = tile.a;
    const NarrowGroups sizes = groups_of(a);
    const int64_t all_filters = a.filters;
    const int64_t depth = a.slices.kernel * a.height.kernel * a.width.kernel * sizes.channels;
    const int64_t left = tile.left * a.channels;
    const Line* const lines = tile.lines;
    const Line* const end = lines + tile.line_count;
    Way::with(tile, sizes.channels * kPanel, [&](const auto& add_line) {
      for (int64_t done = 0; done < tile.filters.count; done += kLanes) {
        const int64_t filter = tile.filters.first + done;
        const int64_t lanes = smaller(kLanes, all_filters - filter);
        const int64_t column = filter / kPanel * depth * kPanel + filter % kPanel;
        // `reader(channel)` gives the function that reads that channel of each lane's group.
        const auto sum_from = [&](int64_t first_channel, const auto& reader) {
          LineSums sums = {};
          for (const Line* line = lines; line != end; ++line) {
            for (int64_t channel = 0; channel < sizes.channels; ++channel) {
              add_line(sums, line->pixels + left + first_channel,
                       line->weights + column + channel * kPanel, reader(channel), AllLanes());
            }
          }
          store_sums(tile.result + done, tile.result_step, sums);
        };
        const int64_t first = filter / sizes.filters * sizes.channels;
        const int64_t skipped = filter % sizes.filters;
        if constexpr (kPermutes) {
          const int64_t start = smaller(first, a.channels - kLanes);
          const Floats middles = native_positions<float>() + (static_cast<float>(skipped) + 0.5F);
          const Mask places =
              __builtin_convertvector(middles / static_cast<float>(sizes.filters), Mask) *
                  static_cast<int32_t>(sizes.channels) +
              static_cast<int32_t>(first - start);
          sum_from(start, [&](int64_t channel) {
            // Only the lanes past the last filter can point outside the vector.
            const Mask own = (places + static_cast<int32_t>(channel)) & (kLanes - 1);
            return [=](const float* pixel) {
              const Floats values = load(pixel);
              return permute(values, values, own);
            };
          });
        } else if (skipped + lanes <= sizes.filters) {
          sum_from(first, [](int64_t channel) {
            return [=](const float* pixel) { return splat(pixel[channel]); };
          });
        } else {
          const Mask is_first = first_lanes(sizes.filters - skipped);
          sum_from(first, [&](int64_t channel) {
            return [=](const float* pixel) {
              return is_first ? splat(pixel[channel]) : splat(pixel[channel + sizes.channels]);
            };
          });
        }
      }
    });
  }
};

template <class Way>
using Permuting = Narrow<Way, true>;
template <class Way>
using Broadcasting = Narrow<Way, false>;

template <template <class> class Kernel>
auto sum_for(const ConvolutionAxis& width) {
  return first_suitable<Kernel, Sliding<3, 1>, Sliding<3, 2>, TapByTap>(width);
}

}  // namespace

void narrow_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  const NarrowGroups sizes = groups_of(arguments);
  const bool permutes = sizes.span() > 1 && sizes.fit_one_load();
  convolve_by_lines(workers, arguments,
                    {(permutes ? sum_for<Permuting> : sum_for<Broadcasting>)(arguments.width),
                     sizes.channels, sizes.channels * kPanel});
}

}  // namespace symtrace::rt
