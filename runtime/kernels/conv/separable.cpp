// A depthwise convolution and its neighbours, a band of lines at a time.
#include "runtime/kernels/conv/patches.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {
namespace {

class Bands {
 public:
  Bands(const ConvolutionArguments* before, const ConvolutionArguments& depthwise,
        const ConvolutionArguments* after)
      : before_(before),
        depthwise_(depthwise),
        after_(after),
        down_(depthwise.height),
        reach_((down_.kernel - 1) * down_.dilation + 1),
        line_floats_(depthwise.width.input * depthwise.channels),
        band_(ceil_div(kBandPixels, depthwise.width.output)),
        window_((band_ - 1) * down_.stride + reach_) {}

  /// Each worker borrows a few lines of the two buffers, which must have that many.
  bool is_worthwhile(int64_t workers) const {
    // A product of fewer rows would not repay reading its weights.
    return smaller(depthwise_.width.input, depthwise_.width.output) > kTileRows &&
           2 * workers * window_ <= depthwise_.batch * down_.input &&
           2 * workers * band_ <= depthwise_.batch * down_.output;
  }

  /// `lines` are of the result for one image.
  void run(const Workers& alone, int64_t worker, int64_t image, Range lines, void* scratch) const {
    Range held{0, 0};
    const int64_t bands = ceil_div(lines.count, band_);
    for (int64_t index = 0; index < bands; ++index) {
      stop_point();
      Range band = part_of(lines.count, 1, bands, index);
      band.first += lines.first;
      ConvolutionArguments depthwise = depthwise_;
      if (before_ != nullptr) {
        held = slide_window(alone, worker, image, held, band);
        depthwise.image = window_of(worker) - (image * down_.input + held.first) * line_floats_;
      }
      band.first += image * down_.output;
      const int64_t line = after_ != nullptr ? worker * band_ : band.first;
      convolve_depthwise(depthwise, band, line * depthwise.width.output, scratch);
      if (after_ != nullptr) {
        convolve_lines(alone, *after_, {line, band.count}, band.first * depthwise.width.output);
      }
    }
  }

 private:
  /// Enough rows for a product to repay reading its weights.
  static constexpr int64_t kBandPixels = 96;

  float* window_of(int64_t worker) const {
    return static_cast<float*>(const_cast<void*>(depthwise_.image)) +
           worker * window_ * line_floats_;
  }

  /// Makes the window hold the lines of the image that `band` reads, and says which those are.
  Range slide_window(const Workers& alone, int64_t worker, int64_t image, Range held,
                     Range band) const {
    const int64_t top = band.first * down_.stride - down_.padding;
    const int64_t first = smaller(larger(top, 0), down_.input);
    const int64_t end =
        larger(smaller(top + (band.count - 1) * down_.stride + reach_, down_.input), first);
    const int64_t kept = larger(held.first + held.count - first, 0);
    float* window = window_of(worker);
    if (kept > 0) {
      __builtin_memmove(window, window + (first - held.first) * line_floats_,
                        static_cast<size_t>(kept * line_floats_) * sizeof(float));
    }
    convolve_lines(alone, *before_, {image * down_.input + first + kept, end - first - kept},
                   (worker * window_ + kept) * depthwise_.width.input);
    return {first, end - first};
  }

  const ConvolutionArguments* before_;
  const ConvolutionArguments& depthwise_;
  const ConvolutionArguments* after_;
  const ConvolutionAxis& down_;
  int64_t reach_;
  int64_t line_floats_;
  int64_t band_;    // lines of the result
  int64_t window_;  // lines of the image
};

}  // namespace

void separable_convolution(const Workers& workers, const ConvolutionArguments* before,
                           const ConvolutionArguments& depthwise,
                           const ConvolutionArguments* after) {
  // Where two tasks meet, both compute the lines of the image that they share.
  constexpr int64_t kLeastLines = 14;
  const int64_t height = depthwise.height.output;
  if (depthwise.batch > 0 && depthwise.width.output > 0) {
    const Bands bands(before, depthwise, after);
    const int64_t threads = workers.count();
    const int64_t cuts = smaller(ceil_div(4 * threads, depthwise.batch), height / kLeastLines);
    const int64_t tasks = depthwise.batch * cuts;
    if (bands.is_worthwhile(threads) && tasks > 0 &&
        (tasks % threads == 0 || tasks > 3 * threads)) {
      workers.run(threads, tasks, [&](int64_t task, void* scratch) {
        bands.run(workers.alone(scratch), workers.index_of(scratch), task / cuts,
                  part_of(height, 1, cuts, task % cuts), scratch);
      });
      return;
    }
  }
  if (before != nullptr) {
    patch_convolution<float>(workers, *before);
  }
  depthwise_convolution(workers, depthwise);
  if (after != nullptr) {
    patch_convolution<float>(workers, *after);
  }
}

}  // namespace symtrace::rt
