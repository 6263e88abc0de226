#include "runtime/common/strided.h"
#include "runtime/kernels/conv/direct_blocks.h"
#include "runtime/kernels/micro/pixel_tile.h"
#include "runtime/simd/indexing.h"
#include "runtime/simd/shuffle.h"

namespace symtrace::rt {
namespace {

/// It may write up to a vector further.
void zero(float* to, int64_t count) {
  for (int64_t at = 0; at < count; at += kLanes) {
    store(to + at, Floats{});
  }
}

/// The positions of a copied plane that lie inside the image, and the element at the first.
struct Inside {
  Inside(const CopiedAxis& axis, int64_t first, int64_t plane) {
    const int64_t stride = axis.window.stride;
    const int64_t start = first * stride - axis.window.padding + axis.origin(plane);
    const auto positions_before = [&](int64_t element) {
      const int64_t distance = larger(element - start, 0);
      return smaller(stride == 1 ? distance : ceil_div(distance, stride), axis.span);
    };
    begin = positions_before(0);
    end = positions_before(axis.window.input);
    element = start + begin * stride;
  }

  int64_t begin;
  int64_t end;
  int64_t element;
};

template <class Storage>
class DirectTask {
 public:
  DirectTask(const DirectArguments& arguments, const DirectBlocks& blocks, void* scratch)
      : a_(arguments),
        b_(blocks),
        result_(static_cast<float*>(scratch)),
        delivered_(result_ + kDirectResult + kPanel),
        weights_(delivered_ + 2 * kDirectPixels),
        offsets_(
            reinterpret_cast<int32_t*>(weights_ + b_.channels * b_.taps * kTileFilters + kPanel)),
        copy_(reinterpret_cast<float*>(offsets_) + round_up(b_.channels * b_.taps, kPanel)) {
    int32_t* next = offsets_;
    const int64_t kernel[] = {a_.axes[0].kernel, a_.axes[1].kernel, a_.axes[2].kernel};
    const auto& [depth, height, width] = b_.axes;
    Odometer<3> tap(kernel, 3);
    for (int64_t index = 0; index < b_.taps; ++index, tap.advance()) {
      const int64_t plane = (tap[0] * height.planes + height.plane_of(tap[1])) * width.planes +
                            width.plane_of(tap[2]);
      *next++ = static_cast<int32_t>(
          plane * b_.plane_step + height.shift_of(tap[1]) * b_.line_step + width.shift_of(tap[2]));
    }
    for (; next < offsets_ + b_.channels * b_.taps; ++next) {
      *next = next[-b_.taps] + static_cast<int32_t>(b_.channel_step);
    }
  }

  void run(const Odometer<6>& block) {
    const auto range = [&](int axis, int64_t size, int64_t extent) {
      return Range{block[axis] * size, smaller(size, extent - block[axis] * size)};
    };
    image_ = block[0];
    slice_ = block[1];
    lines_ = range(2, b_.axes[1].count, a_.axes[1].output);
    pixels_ = range(3, b_.axes[2].count, a_.axes[2].output);
    const Range groups = range(4, b_.groups, a_.groups);
    const Range filters = range(5, b_.filters, a_.filters);
    int64_t channel = 0;
    do {
      const Range channels{channel, smaller(b_.channels, a_.channels - channel)};
      copy_image({groups.first * a_.channels + channel, groups.count * channels.count});
      for (int64_t group = 0; group < groups.count; ++group) {
        multiply_group(group, channels,
                       {(groups.first + group) * a_.filters + filters.first, filters.count});
      }
    } while ((channel += b_.channels) < a_.channels);
    const Range all{groups.first * a_.filters + filters.first, groups.count * filters.count};
    a_.is_planar ? deliver_planes(all) : deliver_pixels(all);
  }

 private:
  /// Every store may run on into what is written next, so each channel is written in order.
  void copy_image(Range channels) const {
    const int64_t* strides = a_.image.strides;
    const bool transposes = strides[1] == 1 && strides[4] != 1 && channels.count > 2;
    const int64_t at_once = transposes ? kLanes : 1;
    const auto& [depth, height, width] = b_.axes;
    const int64_t planes[] = {depth.planes, height.planes, width.planes};
    const int64_t all_planes = element_count(planes, 3);
    Odometer<3> plane(planes, 3);
    for (int64_t index = 0; index < all_planes; ++index, plane.advance()) {
      const Inside slice(depth, slice_, plane[0]);
      Inside lines(height, lines_.first, plane[1]);
      const Inside pixels(width, pixels_.first, plane[2]);
      lines.end = slice.begin == slice.end || pixels.begin == pixels.end ? lines.begin : lines.end;
      const int64_t corner = image_ * strides[0] + slice.element * strides[2] +
                             lines.element * strides[3] + pixels.element * strides[4];
      for (int64_t channel = 0; channel < channels.count; channel += at_once) {
        copy_plane(copy_ + channel * b_.channel_step + index * b_.plane_step,
                   corner + (channels.first + channel) * strides[1], lines, pixels,
                   transposes ? smaller(kLanes, channels.count - channel) : 0);
      }
    }
  }

  /// Of one channel, or of `transposed` neighbours in memory if that is not 0.
  void copy_plane(float* to, int64_t corner, Inside lines, Inside pixels,
                  int64_t transposed) const {
    const int64_t line_step = b_.line_step;
    const int64_t channel_step = b_.channel_step;
    const int64_t from_line = a_.image.strides[3] * a_.axes[1].stride;
    const int64_t from_pixel = a_.image.strides[4] * a_.axes[2].stride;
    const int64_t count = pixels.end - pixels.begin;
    const auto zero_all = [&](int64_t begin, int64_t end) {
      for (int64_t channel = 0; channel < larger(transposed, 1); ++channel) {
        zero(to + channel * channel_step + begin, end - begin);
      }
    };
    int64_t written = 0;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t start = line * line_step + pixels.begin;
      const Storage* from =
          static_cast<const Storage*>(a_.image.data) + corner + (line - lines.begin) * from_line;
      if (written < start) {
        zero_all(written, start);
      }
      transposed != 0
          ? copy_transposed(to + start, channel_step, from, from_pixel, count, transposed)
          : copy_line(to + start, from, from_pixel, count);
      written = start + round_up(count, kLanes);
    }
    zero_all(smaller(written, b_.plane_step), b_.plane_step + 1);
  }

  /// These two fill their last vector with zeros.
  static void copy_line(float* to, const Storage* from, int64_t step, int64_t count) {
    const auto copy = [&](const auto& read) {
      int64_t at = 0;
      for (; at + kLanes <= count; at += kLanes) {
        store(to + at, read(from + at * step, AllLanes()));
      }
      if (at < count) {
        store(to + at, read(from + at * step, count - at));
      }
    };
    if (step == 1) {
      copy([](const Storage* at, auto lanes) { return load(at, lanes); });
    } else if (step == 2) {
      copy([](const Storage* at, auto lanes) { return load_every<2>(at, lanes); });
    } else {
      copy([&](const Storage* at, auto lanes) { return load_strided(at, step, lanes); });
    }
  }

  static void copy_transposed(float* to, int64_t to_step, const Storage* from, int64_t step,
                              int64_t count, int64_t channels) {
    for (int64_t at = 0; at < count; at += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int pixel = 0; pixel < kLanes; ++pixel) {
        square[pixel] = at + pixel < count ? load(from + (at + pixel) * step, channels) : Floats{};
      }
      transpose(square);
#pragma GCC unroll 16
      for (int channel = 0; channel < kLanes; ++channel) {
        if (channel < channels) {
          store(to + channel * to_step + at, square[channel]);
        }
      }
    }
  }

  /// `group` counts within the block, and `filters` through all the groups.
  void multiply_group(int64_t group, Range channels, Range filters) const {
    const int64_t all_filters = a_.groups * a_.filters;
    const int64_t tap_step = a_.channels * all_filters;
    const int64_t taps = b_.taps;
    const int64_t tiles = ceil_div(filters.count, kTileFilters);
    const int64_t tall = ceil_div(filters.count, tiles);
    for (int64_t first = 0; first < filters.count; first += tall) {
      const int64_t count = smaller(tall, filters.count - first);
      const Storage* from = static_cast<const Storage*>(a_.weights) + channels.first * all_filters +
                            filters.first + first;
      float* to = weights_;
      for (int64_t channel = 0; channel < channels.count; ++channel, from += all_filters) {
        for (int64_t tap = 0; tap < taps; ++tap, to += kTileFilters) {
          for (int64_t at = 0; at < kTileFilters; at += kLanes) {
            store(to + at, load(from + tap * tap_step + at, count - at));
          }
        }
      }
      const PixelStrip strip{copy_ + group * channels.count * b_.channel_step,
                             offsets_,
                             weights_,
                             channels.count * taps,
                             result_ + (group * filters.count + first) * b_.filter_step,
                             b_.filter_step,
                             channels.first > 0};
      b_.slides ? slide_down(strip, {a_.axes[1].kernel, a_.axes[2].kernel, lines_.count,
                                     b_.line_step, ceil_div(pixels_.count, kLanes)})
                : multiply_pixels(strip, count, b_.vectors(lines_.count, pixels_.count));
    }
  }

  /// Within one image.
  int64_t first_pixel(int64_t line) const {
    return (slice_ * a_.axes[1].output + lines_.first + line) * a_.axes[2].output + pixels_.first;
  }

  void deliver_planes(Range filters) const {
    const int64_t first_row = image_ * a_.groups * a_.filters + filters.first;
    const int64_t width = pixels_.count;
    const int64_t lines = lines_.count;
    const int64_t line_step = b_.line_step;
    if (lines == 1 || width < a_.axes[2].output) {
      for (int64_t line = 0; line < lines; ++line) {
        deliver({result_ + line * line_step, b_.filter_step, first_row, filters.count,
                 first_pixel(line), width});
      }
      return;
    }
    for (int64_t filter = 0; filter < filters.count; ++filter) {
      const float* from = result_ + filter * b_.filter_step;
      for (int64_t line = 0; line < lines && line_step != width; ++line) {
        for (int64_t at = 0; at < width; at += kLanes) {
          store(delivered_ + line * width + at, load(from + line * line_step + at));
        }
      }
      deliver({line_step != width ? delivered_ : from, 0, first_row + filter, 1, first_pixel(0),
               lines * width});
    }
  }

  void deliver_pixels(Range filters) const {
    const int64_t pixels = a_.axes[0].output * a_.axes[1].output * a_.axes[2].output;
    const int64_t step = round_up(filters.count, kLanes);
    const int64_t filter_step = b_.filter_step;
    const int64_t at_once = kDirectPixels / step / kLanes * kLanes;
    for (int64_t line = 0; line < lines_.count; ++line) {
      for (int64_t first = 0; first < pixels_.count; first += at_once) {
        const int64_t count = smaller(at_once, pixels_.count - first);
        for (int64_t filter = 0; filter < filters.count; filter += kLanes) {
          const float* from = result_ + filter * filter_step + line * b_.line_step + first;
          for (int64_t at = 0; at < count; at += kLanes) {
            Floats square[kLanes];
#pragma GCC unroll 16
            for (int row = 0; row < kLanes; ++row) {
              square[row] =
                  filter + row < filters.count ? load(from + row * filter_step + at) : Floats{};
            }
            transpose(square);
#pragma GCC unroll 16
            for (int row = 0; row < kLanes; ++row) {
              store(delivered_ + (at + row) * step + filter, square[row]);
            }
          }
        }
        deliver({delivered_, step, image_ * pixels + first_pixel(line) + first, count,
                 filters.first, filters.count});
      }
    }
  }

  void deliver(const Block& block) const {
    a_.epilogue.apply(a_.epilogue.arguments, block);
  }

  const DirectArguments& a_;
  const DirectBlocks& b_;
  float* result_;  // [filters, filter_step]
  float* delivered_;
  float* weights_;
  int32_t* offsets_;
  float* copy_;  // [channels, channel_step]
  int64_t image_ = 0;
  int64_t slice_ = 0;
  Range lines_{};
  Range pixels_{};
};

}  // namespace

template <class Storage>
void direct_convolution(const Workers& workers, const DirectArguments& a) {
  constexpr int64_t kTasksPerThread = 8;
  const int64_t results =
      a.batch * a.groups * a.filters * a.axes[0].output * a.axes[1].output * a.axes[2].output;
  if (results == 0) {
    return;
  }
  const int64_t depth = a.channels * a.axes[0].kernel * a.axes[1].kernel * a.axes[2].kernel;
  const int64_t threads =
      workers.useful(static_cast<double>(results) * (static_cast<double>(depth) / 4 + 2));
  const DirectBlocks blocks(a, threads);
  const int64_t tasks = smaller(blocks.tasks(), threads * kTasksPerThread);
  workers.run(threads, tasks, [&](int64_t index, void* scratch) {
    const Range own = part_of(blocks.tasks(), 1, tasks, index);
    DirectTask<Storage> task(a, blocks, scratch);
    Odometer<6> block(blocks.grid, 6, own.first);
    for (int64_t done = 0; done < own.count; ++done, block.advance()) {
      stop_point();
      task.run(block);
    }
  });
}

template void direct_convolution<float>(const Workers&, const DirectArguments&);
template void direct_convolution<BFloat16>(const Workers&, const DirectArguments&);
template void direct_convolution<Float16>(const Workers&, const DirectArguments&);

}  // namespace symtrace::rt
