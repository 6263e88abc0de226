// A depthwise convolution and its neighbours, a band of lines at a time. What passes between them
// lies in the worker's scratch memory, and so stays in its own cache from layer to layer.
#include "runtime/kernels/conv/line_blocks.h"
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt {
namespace {

/// Lines in the scratch memory, as rows of the buffer that an epilogue fills. That knows only its
/// buffer and a row, so it is given the rows that such a buffer would have there.
struct Borrowed {
  /// It skips less than a row to come to one.
  Borrowed(const void* buffer, int64_t row_floats, void* scratch) {
    const int64_t row_bytes = row_floats * int64_t{sizeof(float)};
    const int64_t distance =
        reinterpret_cast<intptr_t>(scratch) - reinterpret_cast<intptr_t>(buffer);
    first_row = -floor_div(-distance, row_bytes);
    data =
        static_cast<float*>(scratch) + (first_row * row_bytes - distance) / int64_t{sizeof(float)};
  }

  int64_t first_row;
  float* data;
};

/// Enough rows for a product to repay reading its weights.
constexpr int64_t kBandPixels = 96;

/// Each slice of a volume counts as one.
int64_t images_of(const ConvolutionArguments& depthwise) {
  return depthwise.batch * depthwise.slices.output;
}

class Bands {
 public:
  Bands(const ConvolutionArguments* before, const ConvolutionArguments& depthwise,
        const ConvolutionArguments* after)
      : before_(before),
        depthwise_(depthwise),
        after_(after),
        down_(depthwise_.height),
        reach_((down_.kernel - 1) * down_.dilation + 1),
        band_(smaller(ceil_div(kBandPixels, depthwise_.width.output), down_.output)),
        window_(smaller((band_ - 1) * down_.stride + reach_, down_.input)),
        window_floats_(
            before == nullptr ? 0 : (window_ * depthwise_.width.input + 1) * depthwise_.channels),
        band_floats_((band_ * depthwise_.width.output + 1) * depthwise_.channels) {}

  int64_t bytes() const { return 4 * (window_floats_ + band_floats_) + 2 * kAlignment; }

  /// Into how many tasks each image is cut, or 0 if no number keeps the threads evenly busy.
  int64_t cuts(int64_t threads) const {
    constexpr int64_t kTasksPerThread = 4;
    const int64_t batch = images_of(depthwise_);
    // Where two tasks meet, both compute the lines of the image that they share.
    const int64_t shared = before_ == nullptr ? 0 : larger(reach_ - down_.stride, 0);
    const auto fits = [&](int64_t cuts, int64_t lines_for_each_shared) {
      return cuts <= down_.output && (cuts - 1) * shared * lines_for_each_shared <= down_.input &&
             down_.output * depthwise_.width.output >= cuts * kBandPixels / 2;
    };
    int64_t chosen = 0;
    for (int64_t cuts = 1; chosen * batch < kTasksPerThread * threads; ++cuts) {
      // More tasks than the threads need only even out their delays, which is worth less.
      if (!fits(cuts, chosen == 0 ? 3 : 24)) {
        break;
      }
      const int64_t tasks = batch * cuts;
      const int64_t idle = round_up(tasks, threads) - tasks;
      chosen = 6 * idle <= tasks ? cuts : chosen;
      if (threads == 1) {
        break;
      }
    }
    return chosen;
  }

  /// `lines` are of the result for one image.
  void run(const Workers& workers, int64_t image, Range lines, void* memory) const {
    Scratch scratch(memory);
    const int64_t channels = depthwise_.channels;
    const Borrowed window(depthwise_.image, channels, scratch.take<float>(window_floats_));
    const Borrowed results(after_ != nullptr ? after_->image : nullptr, channels,
                           scratch.take<float>(band_floats_));
    const Workers alone = workers.alone(scratch.rest<char>());
    const int64_t top = image * down_.input + lines_read_by(lines).first;
    const LineRing ring =
        before_ != nullptr ? LineRing{window.data, top, window_} : whole_image(depthwise_);
    const int64_t bands = ceil_div(lines.count, band_);
    for (int64_t index = 0, made = top; index < bands; ++index) {
      stop_point();
      Range band = part_of(lines.count, 1, bands, index);
      band.first += lines.first;
      const Range read = lines_read_by(band);
      const int64_t end = image * down_.input + read.first + read.count;
      for (made = larger(made, end - read.count); before_ != nullptr && made < end;) {
        const int64_t place = (made - top) % window_;
        const Range next{made, smaller(end - made, window_ - place)};
        convolve_lines(alone, *before_, next, window.first_row + place * depthwise_.width.input);
        made += next.count;
      }
      band.first += image * down_.output;
      const int64_t first_row = band.first * depthwise_.width.output;
      convolve_band(depthwise_, depthwise_kernel(depthwise_), ring, band,
                    after_ != nullptr ? results.first_row : first_row, scratch.rest<char>());
      if (after_ != nullptr) {
        ConvolutionArguments product = *after_;
        product.image = results.data;
        convolve_lines(alone, product, {0, band.count}, first_row);
      }
    }
  }

 private:
  Range lines_read_by(Range band) const {
    const int64_t top = band.first * down_.stride - down_.padding;
    const int64_t first = smaller(larger(top, 0), down_.input);
    const int64_t end = smaller(top + (band.count - 1) * down_.stride + reach_, down_.input);
    return {first, larger(end - first, 0)};
  }

  const ConvolutionArguments* before_;
  const ConvolutionArguments& depthwise_;
  const ConvolutionArguments* after_;
  const ConvolutionAxis& down_;
  int64_t reach_;
  int64_t band_;    // lines of the result
  int64_t window_;  // lines of the image
  int64_t window_floats_;
  int64_t band_floats_;
};

/// Says whether bands suit the sizes, and so whether it has done anything.
bool run_in_bands(const Workers& workers, const ConvolutionArguments* before,
                  const ConvolutionArguments& depthwise, const ConvolutionArguments* after) {
  const int64_t height = depthwise.height.output;
  const int64_t elements =
      images_of(depthwise) * height * depthwise.width.output * depthwise.channels;
  const bool is_flat = is_pointwise(depthwise.slices) && depthwise.slices.input == 1;
  if (elements == 0 || depthwise.height.input == 0 || depthwise.width.input < 2 ||
      (before != nullptr && !is_flat)) {
    return false;
  }
  const Bands bands(before, depthwise, after);
  constexpr double kWorkPerElement = 32;  // at least, with the products
  const int64_t threads = workers.useful(kWorkPerElement * static_cast<double>(elements));
  const int64_t cuts = bands.bytes() <= kSeparableScratchBytes ? bands.cuts(threads) : 0;
  workers.run(threads, images_of(depthwise) * cuts, [&](int64_t task, void* scratch) {
    bands.run(workers, task / cuts, part_of(height, 1, cuts, task % cuts), scratch);
  });
  return cuts > 0;
}

}  // namespace

void separable_convolution(const Workers& workers, const ConvolutionArguments* before,
                           const ConvolutionArguments& depthwise,
                           const ConvolutionArguments* after) {
  if (run_in_bands(workers, before, depthwise, after)) {
    return;
  }
  if (before != nullptr) {
    patch_convolution<float>(workers, *before);
    if (after != nullptr && run_in_bands(workers, nullptr, depthwise, after)) {
      return;
    }
  }
  depthwise_convolution(workers, depthwise);
  if (after != nullptr) {
    patch_convolution<float>(workers, *after);
  }
}

}  // namespace symtrace::rt
