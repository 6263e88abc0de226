#include "runtime/kernels/bytes/patch_runs.h"

#include "runtime/kernels/bytes/rounding.h"
#include "runtime/kernels/conv/patches.h"
#include "runtime/simd/native.h"

namespace symtrace::rt {
namespace {

class RunFinder {
 public:
  RunFinder(const PatchRuns& patches, uint8_t* spare)
      : arguments_(patches.arguments),
        taps_(patches.taps_in_run),
        length_(taps_ * arguments_.channels),
        span_(length_ - length_ / arguments_.groups + kBytesInWord * patches.words),
        line_bytes_(arguments_.width.input * arguments_.channels),
        all_bytes_(arguments_.batch * arguments_.slices.input * arguments_.height.input *
                   line_bytes_),
        spare_(spare) {}

  void move_to(int64_t image) {
    border_ = image == image_ || arguments_.border.strides[0] == 0 ? border_ : nullptr;
    image_ = image;
  }

  void find_outside(const uint8_t** to, int64_t pixels) {
    const auto all = splat_native(reinterpret_cast<int64_t>(border()));
    for (int64_t pixel = 0; pixel < pixels; pixel += kNativeLanes<int64_t>) {
      store_native(reinterpret_cast<int64_t*>(to + pixel), all);
    }
  }

  /// For neighbouring pixels, of which the first reads `line` from pixel `start` on.
  void find(const uint8_t** to, int64_t pixels, int64_t line, int64_t start) {
    const uint8_t* const base = arguments_.image + line * line_bytes_;
    const int64_t step = arguments_.width.stride * arguments_.channels;
    const int64_t first = start * arguments_.channels;
    auto places = native_positions<int64_t>() * step + (reinterpret_cast<int64_t>(base) + first);
    for (int64_t pixel = 0; pixel < pixels; pixel += kNativeLanes<int64_t>) {
      store_native(reinterpret_cast<int64_t*>(to + pixel), places);
      places += step * kNativeLanes<int64_t>;
    }
    // A run is read in whole words, which must not pass the end of the last image.
    const int64_t last = smaller(line_bytes_ - length_, all_bytes_ - line * line_bytes_ - span_);
    int64_t begin = 0;
    for (; begin < pixels && first + begin * step < 0; ++begin) {
      to[begin] = copy(base, first + begin * step);
    }
    for (int64_t pixel = pixels - 1; pixel >= begin && first + pixel * step > last; --pixel) {
      to[pixel] = copy(base, first + pixel * step);
    }
  }

 private:
  uint8_t* take() { return (spare_ += span_) - span_; }

  const uint8_t* border() {
    if (border_ == nullptr) {
      border_ = take();
      fill_border(arguments_, image_, taps_, border_);
    }
    return border_;
  }

  const uint8_t* copy(const uint8_t* line, int64_t start) {
    const int64_t begin = larger(-start, 0);
    const int64_t end = smaller(length_, line_bytes_ - start);
    if (begin >= end) {
      return border();
    }
    uint8_t* const run = take();
    if (begin > 0) {
      __builtin_memcpy(run, border(), static_cast<size_t>(begin));
    }
    __builtin_memcpy(run + begin, line + start + begin, static_cast<size_t>(end - begin));
    if (end < length_) {
      __builtin_memcpy(run + end, border(), static_cast<size_t>(length_ - end));
    }
    return run;
  }

  const ByteConvolutionArguments& arguments_;
  int64_t taps_;
  int64_t length_;
  int64_t span_;  // with the rest of its last word
  int64_t line_bytes_;
  int64_t all_bytes_;
  uint8_t* spare_;
  int64_t image_ = 0;
  uint8_t* border_ = nullptr;
};

}  // namespace

PatchRuns::PatchRuns(const ByteConvolutionArguments& given)
    : arguments(given),
      taps_in_run(given.groups == 1 && given.width.dilation == 1 ? given.width.kernel : 1),
      runs(given.slices.kernel * given.height.kernel * given.width.kernel / taps_in_run),
      words(ceil_div(taps_in_run * given.channels / given.groups, kBytesInWord)) {
  if (is_pointwise(given.slices) && is_pointwise(given.height) && is_pointwise(given.width)) {
    const int64_t pixels =
        given.batch * given.slices.input * given.height.input * given.width.input;
    arguments.batch = 1;
    arguments.slices = arguments.height = {1, 1, 1, 1, 0, 1};
    arguments.width = {pixels, pixels, 1, 1, 0, 1};
  }
}

Rows<int32_t> PatchRuns::block(const void* source, int64_t /*matrix*/, Range rows, Range /*depth*/,
                               int32_t* buffer, int64_t /*step*/) {
  const auto& patches = *static_cast<const PatchRuns*>(source);
  const ConvolutionAxis& slices = patches.arguments.slices;
  const ConvolutionAxis& height = patches.arguments.height;
  const ConvolutionAxis& width = patches.arguments.width;
  auto* const table = reinterpret_cast<const uint8_t**>(buffer);
  RunFinder finder(patches, reinterpret_cast<uint8_t*>(table + patches.runs * kBytePatches));
  const int64_t grid[] = {patches.arguments.batch, slices.output, height.output};
  Odometer<3> line(grid, 3, rows.first / width.output);
  for (int64_t row = 0, x = rows.first % width.output; row < rows.count; line.advance(), x = 0) {
    const int64_t pixels = smaller(rows.count - row, width.output - x);
    const uint8_t** to = table + row;
    finder.move_to(line[0]);
    for (int64_t inward = 0; inward < slices.kernel; ++inward) {
      const int64_t z = line[1] * slices.stride + inward * slices.dilation - slices.padding;
      for (int64_t down = 0; down < height.kernel; ++down) {
        const int64_t y = line[2] * height.stride + down * height.dilation - height.padding;
        const bool is_inside = z >= 0 && z < slices.input && y >= 0 && y < height.input;
        for (int64_t tap = 0; tap < width.kernel; tap += patches.taps_in_run, to += kBytePatches) {
          is_inside ? finder.find(to, pixels, (line[0] * slices.input + z) * height.input + y,
                                  x * width.stride + tap * width.dilation - width.padding)
                    : finder.find_outside(to, pixels);
        }
      }
    }
    row += pixels;
  }
  for (int64_t run = 0; run < patches.runs; ++run) {
    const uint8_t** const own = table + run * kBytePatches;
    for (int64_t row = rows.count; row < rows.count + kBytePatches - kBlockRows; ++row) {
      own[row] = own[0];
    }
  }
  return {buffer, 0};
}

}  // namespace symtrace::rt
