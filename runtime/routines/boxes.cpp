// The routines of detectors. Coordinates are computed in the type and the order that torchvision
// uses, since one that rounds the other way reads another pixel.
#include <cmath>

#include "runtime/reference/access.h"
#include "runtime/routines/routines.h"

namespace symtrace::rt::routines {
namespace {

using reference::elements;

template <class Function>
void with_real_type(const Arguments& arguments, const Function& function) {
  arguments.operands[0].dtype == DType::F64 ? function(double{}) : function(float{});
}

/// One region of an image, and one row of the bins that it is pooled into.
template <class T>
struct BinRow {
  BinRow(const Arguments& arguments, int64_t unit)
      : height(arguments.operands[0].shape[1]),
        width(arguments.operands[0].shape[2]),
        channels(arguments.operands[0].shape[3]),
        rows(arguments.results[0].shape[1]),
        columns(arguments.results[0].shape[2]),
        row(unit % rows),
        offset(unit * columns * channels),
        corners(elements<T>(arguments.operands[1]) + unit / rows * 5 + 1) {
    const T number = corners[-1];
    if (number > -1 && number < static_cast<T>(arguments.operands[0].shape[0]) &&
        height * width > 0) {
      image = elements<T>(arguments.operands[0]) +
              static_cast<int64_t>(number) * height * width * channels;
    }
  }

  const T* pixel(int64_t y, int64_t x) const { return image + (y * width + x) * channels; }

  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t rows;
  int64_t columns;
  int64_t row;
  int64_t offset;  // in the results
  const T* corners;
  const T* image = nullptr;  // null if there is none to read
};

template <class T, class Pool>
void for_each_bin_row(const Workers& workers, const Arguments& arguments, const Pool& pool) {
  constexpr double kWork = 16;
  const reference::Tensor& result = arguments.results[0];
  for_each_unit(workers, result.shape[0] * result.shape[1],
                kWork * static_cast<double>(reference::count_of(result)),
                [&](int64_t unit) { pool(BinRow<T>(arguments, unit)); });
}

/// The points at which the bins along one axis are sampled.
template <class T>
class Samples {
 public:
  struct Point {
    int64_t low;
    int64_t high;
    T fraction;
  };

  Samples(T from, T to, int64_t bins, int64_t extent, const double* scalars) : extent_(extent) {
    constexpr T kMostSamples = 1 << 30;
    const auto scale = static_cast<T>(scalars[2]);
    const T shift = scalars[4] != 0 ? T{0.5} : 0;
    start_ = from * scale - shift;
    const T length = to * scale - shift - start_;
    bin_ = (scalars[4] != 0 ? length : std::max<T>(length, 1)) / static_cast<T>(bins);
    const T wanted = scalars[3] > 0 ? static_cast<T>(scalars[3]) : std::ceil(bin_);
    count_ = wanted > 0 ? static_cast<int64_t>(std::min(wanted, kMostSamples)) : 0;
  }

  int64_t count() const { return count_; }

  /// Visits those of a bin that lie in the image, or within a pixel of it.
  template <class Visit>
  void for_each(int64_t bin, const Visit& visit) const {
    const auto place = [&](int64_t index) {
      return start_ + static_cast<T>(bin) * bin_ +
             (static_cast<T>(index) + T{0.5}) * bin_ / static_cast<T>(count_);
    };
    // A box may be far larger than the image, so the first that counts is found by halving.
    int64_t first = 0;
    for (int64_t end = bin_ > 0 ? count_ : 0; first < end;) {
      const int64_t middle = (first + end) / 2;
      place(middle) < -1 ? first = middle + 1 : end = middle;
    }
    for (int64_t index = first; index < count_; ++index) {
      const T at = place(index);
      if (at >= -1 && at <= static_cast<T>(extent_)) {
        const int64_t low = smaller(static_cast<int64_t>(std::max<T>(at, 0)), extent_ - 1);
        const int64_t high = smaller(low + 1, extent_ - 1);
        visit(Point{low, high, low == high ? 0 : std::max<T>(at, 0) - static_cast<T>(low)});
      } else if (bin_ > 0) {
        break;
      }
    }
  }

 private:
  int64_t extent_;
  T start_;
  T bin_;
  int64_t count_;
};

template <class T>
void add_interpolated(T* __restrict sums, const BinRow<T>& bins, typename Samples<T>::Point y,
                      typename Samples<T>::Point x) {
  constexpr int64_t kAtOnce = 8;
  const T* pixels[] = {bins.pixel(y.low, x.low), bins.pixel(y.low, x.high),
                       bins.pixel(y.high, x.low), bins.pixel(y.high, x.high)};
  const T weights[] = {(1 - y.fraction) * (1 - x.fraction), (1 - y.fraction) * x.fraction,
                       y.fraction * (1 - x.fraction), y.fraction * x.fraction};
  const auto add = [&](int64_t channel) {
    sums[channel] += weights[0] * pixels[0][channel] + weights[1] * pixels[1][channel] +
                     weights[2] * pixels[2][channel] + weights[3] * pixels[3][channel];
  };
  int64_t channel = 0;
  for (; channel + kAtOnce <= bins.channels; channel += kAtOnce) {
    for (int64_t lane = 0; lane < kAtOnce; ++lane) {  // a fixed count, so that it becomes vectors
      add(channel + lane);
    }
  }
  for (; channel < bins.channels; ++channel) {
    add(channel);
  }
}

struct Span {
  int64_t first;
  int64_t end;
};

/// The pixels of a bin of `roi_pool`, along one axis.
template <class T>
Span pixels_of_bin(T from, T to, double scale, int64_t bin, int64_t bins, int64_t extent) {
  const auto whole = [](T value) { return int64_t{fn::convert<int32_t>(value)}; };
  const int64_t start = whole(std::round(from * static_cast<T>(scale)));
  const int64_t length = larger(whole(std::round(to * static_cast<T>(scale))) - start + 1, 1);
  const T size = static_cast<T>(length) / static_cast<T>(bins);
  const auto inside = [&](T place) { return std::clamp<int64_t>(whole(place) + start, 0, extent); };
  return {inside(std::floor(static_cast<T>(bin) * size)),
          inside(std::ceil(static_cast<T>(bin + 1) * size))};
}

}  // namespace

void suppress_overlaps(const Workers& /*workers*/, const Arguments& arguments) {
  with_real_type(arguments, [&]<class T>(T) {
    const int64_t count = arguments.operands[0].shape[0];
    const T* boxes = elements<T>(arguments.operands[0]);
    auto* is_kept = elements<uint8_t>(arguments.results[0]);
    std::fill_n(is_kept, count, 1);
    const auto area = [](const T* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
    Pace pace;
    for (int64_t first = 0; first < count; ++first) {
      pace.step(is_kept[first] != 0 ? count - first : 1);
      for (int64_t other = first + 1; is_kept[first] != 0 && other < count; ++other) {
        const T* a = boxes + 4 * first;
        const T* b = boxes + 4 * other;
        const auto shared = [&](int axis) {
          return std::max<T>(0, std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]));
        };
        if (is_kept[other] != 0) {
          const T overlap = shared(0) * shared(1);
          is_kept[other] = overlap / (area(a) + area(b) - overlap) > arguments.scalars[0] ? 0 : 1;
        }
      }
    }
  });
}

void roi_align(const Workers& workers, const Arguments& arguments) {
  with_real_type(arguments, [&]<class T>(T) {
    for_each_bin_row<T>(workers, arguments, [&](const BinRow<T>& bins) {
      const T* box = bins.corners;
      const Samples<T> down(box[1], box[3], bins.rows, bins.height, arguments.scalars);
      const Samples<T> across(box[0], box[2], bins.columns, bins.width, arguments.scalars);
      const auto count = static_cast<T>(larger(down.count() * across.count(), 1));
      Pace pace;
      T* sums = elements<T>(arguments.results[0]) + bins.offset;
      std::fill_n(sums, bins.columns * bins.channels, 0);
      for (int64_t column = 0; bins.image != nullptr && column < bins.columns; ++column) {
        down.for_each(bins.row, [&](auto y) {
          pace.step(across.count() * bins.channels);
          across.for_each(column, [&](auto x) { add_interpolated(sums, bins, y, x); });
        });
        for (int64_t channel = 0; channel < bins.channels; ++channel) {
          *sums++ /= count;
        }
      }
    });
  });
}

void roi_pool(const Workers& workers, const Arguments& arguments) {
  with_real_type(arguments, [&]<class T>(T) {
    for_each_bin_row<T>(workers, arguments, [&](const BinRow<T>& bins) {
      const T* box = bins.corners;
      const double scale = arguments.scalars[2];
      const Span down = pixels_of_bin(box[1], box[3], scale, bins.row, bins.rows, bins.height);
      for (int64_t column = 0; column < bins.columns; ++column) {
        const Span across = pixels_of_bin(box[0], box[2], scale, column, bins.columns, bins.width);
        const bool is_empty =
            bins.image == nullptr || down.end <= down.first || across.end <= across.first;
        const int64_t offset = bins.offset + column * bins.channels;
        T* greatest = elements<T>(arguments.results[0]) + offset;
        int32_t* places = elements<int32_t>(arguments.results[1]) + offset;
        std::fill_n(greatest, bins.channels, is_empty ? 0 : std::numeric_limits<float>::lowest());
        std::fill_n(places, bins.channels, -1);
        for (int64_t y = down.first; !is_empty && y < down.end; ++y) {
          for (int64_t x = across.first; x < across.end; ++x) {
            const T* pixel = bins.pixel(y, x);
            for (int64_t channel = 0; channel < bins.channels; ++channel) {
              if (pixel[channel] > greatest[channel]) {
                greatest[channel] = pixel[channel];
                places[channel] = static_cast<int32_t>(y * bins.width + x);
              }
            }
          }
        }
      }
    });
  });
}

}  // namespace symtrace::rt::routines
