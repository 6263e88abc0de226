// Transforms a long signal as a matrix, whose columns and then rows fill the lanes.
#include "runtime/kernels/fft/butterflies.h"
#include "runtime/kernels/fft/problem.h"

namespace symtrace::rt::fft {
namespace {

/// The threads that share one signal, and where each has room for its lanes.
struct Team {
  const Workers& workers;
  Scratch lanes;

  /// Calls `task(first, count)` on ranges that cover `count` elements, cut between vectors.
  template <class Task>
  void share(int64_t count, const Task& task) const {
    constexpr double kWorkPerElement = 4;
    for_each_range(workers, ceil_div(count, kLanes), kWorkPerElement * static_cast<double>(count),
                   [&](Range range, void* /*own*/) {
                     const int64_t first = range.first * kLanes;
                     task(first, smaller(count, first + range.count * kLanes));
                   });
  }
};

/// Transforms the columns of a dense complex matrix.
template <class T>
class Columns {
 public:
  Columns(int64_t rows, int64_t columns, Scratch& scratch)
      : rows_(rows), columns_(columns), transform_(rows, scratch) {
    auto* slots = scratch.take<int32_t>(2 * rows);
    T* ones = scratch.take<T>(2 * rows);
    for (int64_t index = 0; index < 2 * rows; ++index) {
      slots[index] = static_cast<int32_t>(2 * transform_.place(index / 2) + index % 2);
      ones[index] = 1;
    }
    slots_ = slots;
    ones_ = ones;
  }

  /// `finish(lanes, first column)` sees each bundle of results before it is written.
  template <class Finish>
  void run(const Team& team, T* to, bool transposes, const T* from, const Finish& finish) const {
    constexpr int64_t kWidth = kNativeLanes<T>;
    constexpr double kWorkPerElement = 16;
    const Components column = {2 * rows_, 2 * columns_, 1};
    const Components written = transposes ? Components{2 * rows_, 2, 1} : column;
    const int64_t stride = transposes ? 2 * rows_ : 2;
    const double work = kWorkPerElement * static_cast<double>(rows_ * columns_);
    for_each_range(team.workers, ceil_div(columns_, kWidth), work, [&](Range range, void* own) {
      auto* buffer = team.lanes.in(own).rest<Lanes<T>>();
      auto* components = reinterpret_cast<Native<T>*>(buffer);
      for (int64_t bundle = range.first; bundle < range.first + range.count; ++bundle) {
        const int64_t first = bundle * kWidth;
        read_bundle(components, slots_, ones_, from, column,
                    Bundle<T>::evenly(2 * first, 2, columns_ - first));
        transform_.run(buffer);
        finish(buffer, first);
        write_bundle(to, written, Bundle<T>::evenly(first * stride, stride, columns_ - first),
                     components, 1, ones_);
      }
    });
  }

 private:
  int64_t rows_;
  int64_t columns_;
  LaneTransform<T> transform_;
  const int32_t* slots_ = nullptr;
  const T* ones_ = nullptr;
};

/// The greatest that is no more than the square root.
int64_t middle_divisor(int64_t length) {
  auto divisor = static_cast<int64_t>(__builtin_sqrt(static_cast<double>(length)));
  while (length % divisor != 0) {
    --divisor;
  }
  return divisor;
}

/// The forward transform of a smooth length, by the four-step method.
template <class T>
class MatrixTransform {
 public:
  MatrixTransform(int64_t length, Scratch& scratch)
      : rows_(middle_divisor(length)),
        first_(rows_, length / rows_, scratch),
        second_(length / rows_, rows_, scratch),
        roots_(length, scratch),
        lane_roots_(scratch.take<Lanes<T>>(rows_)) {
    for (int64_t row = 0; row < rows_; ++row) {
      lane_roots_[row] = roots_.lanes<T>(row, length / rows_);
    }
  }

  void run(const Team& team, T* to, const T* from) const {
    first_.run(team, to, true, from, [&](Lanes<T>* lanes, int64_t column) {
      for (int64_t row = 1; row < rows_; ++row) {
        lanes[row] = lanes[row] * (lane_roots_[row] * spread(roots_.at<T>(row * column)));
      }
    });
    second_.run(team, to, false, to, [](Lanes<T>* /*lanes*/, int64_t /*column*/) {});
  }

 private:
  int64_t rows_;
  Columns<T> first_;
  Columns<T> second_;
  Roots roots_;
  Lanes<T>* lane_roots_;
};

/// Copies a signal, with the factors of `side`.
template <class T>
void copy_signal(const Team& team, T* to, const Components& written, const T* from,
                 const Components& read, const Side<T>& side) {
  constexpr int64_t kWidth = kNativeLanes<T>;
  const bool takes_vectors = written.is_dense() && read.is_dense() &&
                             (side.window == nullptr || side.components.is_complex == 0);
  const Native<T> factors = shuffle(splat_native(side.factors[0]), splat_native(side.factors[1]),
                                    [](int lane) { return lane % 2 * kWidth; });
  team.share(side.components.count, [&](int64_t at, int64_t end) {
    for (; takes_vectors && at + kWidth <= end; at += kWidth) {
      const Native<T> all =
          side.window != nullptr ? factors * load_native(side.window + at) : factors;
      store_native(to + at, load_native(from + at) * all);
    }
    for (; at < end; ++at) {
      to[written.offset(at)] = from[read.offset(at)] * side.factor(at);
    }
  });
}

template <class T>
class LongTransform {
 public:
  LongTransform(const Workers& workers, const Problem<T>& problem, Scratch& scratch)
      : problem_(problem),
        points_(problem.points),
        padded_(is_smooth(points_) ? points_ : convolution_length(points_)),
        transform_(padded_, scratch),
        roots_(problem.length, scratch) {
    if (padded_ != points_) {
      chirp_ = make_chirp<T>(points_, scratch);
      make_filter(workers, scratch);
    }
  }

  /// `scratch` is free from its present place on, in each of `workers`.
  void run(const Workers& workers, Scratch scratch, int64_t signal) const {
    T* data = scratch.take<T>(2 * padded_ + 2);
    T* spare = scratch.take<T>(2 * padded_ + 2);
    const Team team{workers, scratch};
    int64_t in_input = 0;
    int64_t in_result = 0;
    problem_.locate(signal, in_input, in_result);
    const bool is_lone_real = problem_.real_side != RealSide::Neither && !problem_.is_packed;
    const auto staged = [&](RealSide side) {
      return Components{0, 2, static_cast<int>(!is_lone_real || problem_.real_side != side)};
    };
    if (is_lone_real) {
      __builtin_memset(data, 0, 2 * points_ * sizeof(T));
    }
    copy_signal(team, data, staged(RealSide::Input), problem_.input + in_input,
                problem_.in.components, problem_.in);
    if (problem_.real_side == RealSide::Result) {
      expand_half_spectrum(team, data);
    }
    T* result = transformed(team, data, spare);
    if (problem_.real_side == RealSide::Input) {
      finish_half_spectrum(team, result);
    }
    copy_signal(team, problem_.result + in_result, problem_.out.components, result,
                staged(RealSide::Result), problem_.out);
  }

 private:
  static constexpr int64_t kWidth = kNativeLanes<T>;

  void make_filter(const Workers& workers, Scratch& scratch) {
    T* filter = scratch.take<T>(2 * padded_);
    Scratch temporary = scratch;
    auto* taps = temporary.take<Complex<T>>(padded_);
    const auto size = static_cast<T>(padded_);
    for (int64_t k = 0; k < padded_; ++k) {
      const int64_t distance = smaller(k, padded_ - k);
      const Complex<T> tap = distance < points_ ? conjugate(chirp_[distance]) : Complex<T>{};
      taps[k] = {tap.real / size, tap.imaginary / size};
    }
    transform_.run({workers, temporary}, filter, &taps->real);
    filter_ = filter;
  }

  /// Replaces each element with `formula(element, factor)`.
  template <class Formula>
  static void update(const Team& team, T* data, const T* factors, int64_t count, Formula formula) {
    team.share(count, [&](int64_t at, int64_t end) {
      for (; at < end; at += kWidth) {
        const Lanes<T> factor = load_pairs(factors + 2 * at, end - at);
        store_pairs(data + 2 * at, formula(load_pairs(data + 2 * at, end - at), factor), end - at);
      }
    });
  }

  /// Gives the one of the two buffers that holds the result.
  T* transformed(const Team& team, T* data, T* spare) const {
    using Z = Lanes<T>;
    if (padded_ == points_) {
      transform_.run(team, spare, data);
      return spare;
    }
    update(team, data, &chirp_->real, points_, [](Z x, Z chirp) { return x * chirp; });
    __builtin_memset(data + 2 * points_, 0, 2 * (padded_ - points_) * sizeof(T));
    transform_.run(team, spare, data);
    update(team, spare, filter_, padded_, [](Z x, Z filter) { return conjugate(x * filter); });
    transform_.run(team, data, spare);
    update(team, data, &chirp_->real, points_, [](Z x, Z chirp) { return conjugate(x) * chirp; });
    return data;
  }

  void untangle_all(const Team& team, T* data) const {
    const auto reversed = [](Lanes<T> z) {
      const auto pick = [](int lane) { return kWidth - 1 - lane; };
      return Lanes<T>{shuffle(z.real, z.real, pick), shuffle(z.imaginary, z.imaginary, pick)};
    };
    const Lanes<T> lane_roots = roots_.lanes<T>(1, kWidth);
    const int64_t in_vectors = points_ / 2 / kWidth * kWidth;
    team.share(in_vectors, [&](int64_t k, int64_t end) {
      for (; k < end; k += kWidth) {
        T* mirror = data + 2 * (points_ - k - kWidth + 1);
        Lanes<T> low = load_pairs(data + 2 * k, kWidth);
        Lanes<T> high = reversed(load_pairs(mirror, kWidth));
        untangle(low, high, lane_roots * spread(roots_.at<T>(k)));
        store_pairs(data + 2 * k, low, kWidth);
        store_pairs(mirror, reversed(high), kWidth);
      }
    });
    auto* elements = reinterpret_cast<Complex<T>*>(data);
    for (int64_t k = in_vectors; 2 * k <= points_; ++k) {
      untangle(elements[k], elements[points_ - k], roots_.at<T>(k));
    }
  }

  void expand_half_spectrum(const Team& team, T* data) const {
    auto* elements = reinterpret_cast<Complex<T>*>(data);
    elements[0].imaginary = 0;
    if (problem_.is_packed) {
      elements[points_].imaginary = 0;
      return untangle_all(team, data);
    }
    for (int64_t k = 1; 2 * k < points_; ++k) {
      elements[points_ - k] = conjugate(elements[k]);
    }
  }

  void finish_half_spectrum(const Team& team, T* data) const {
    auto* elements = reinterpret_cast<Complex<T>*>(data);
    if (problem_.is_packed) {
      elements[points_] = elements[0];
      untangle_all(team, data);
      elements[points_].imaginary = 0;
    }
    elements[0].imaginary = 0;
  }

  const Problem<T>& problem_;
  int64_t points_;
  int64_t padded_;
  MatrixTransform<T> transform_;
  Roots roots_;
  const Complex<T>* chirp_ = nullptr;
  const T* filter_ = nullptr;
};

}  // namespace

template <class T>
void transform_long_signals(const Workers& workers, const Problem<T>& problem) {
  Scratch shared = Scratch::first_of(workers);
  const LongTransform<T> transform(workers, problem, shared);
  const int64_t threads = workers.useful(problem.work());
  const int64_t unshared = problem.signals - problem.signals % threads;
  workers.run(threads, unshared, [&](int64_t signal, void* own) {
    transform.run(workers.alone(own), shared.in(own), signal);
  });
  for (int64_t signal = unshared; signal < problem.signals; ++signal) {
    transform.run(workers, shared, signal);
  }
}

template void transform_long_signals(const Workers&, const Problem<float>&);
template void transform_long_signals(const Workers&, const Problem<double>&);

}  // namespace symtrace::rt::fft
