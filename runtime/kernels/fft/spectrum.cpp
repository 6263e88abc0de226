// Transforms many signals at once, one in each lane.
#include "runtime/kernels/fft/spectrum.h"

#include "runtime/kernels/fft/butterflies.h"
#include "runtime/kernels/fft/problem.h"

namespace symtrace::rt {
namespace fft {

template <class T>
Problem<T>::Problem(const SpectrumArguments<T>& arguments)
    : SpectrumArguments<T>(arguments),
      is_packed(this->real_side != RealSide::Neither && this->length % 2 == 0),
      points(is_packed ? this->length / 2 : this->length) {
  for (int axis = 0; axis < this->axis_count; ++axis) {
    signals *= this->axes[axis].extent;
  }
  const int64_t whole = this->length;
  const int64_t half = 2 * (whole / 2 + 1);
  const T scale = this->scale;
  const T sign = this->is_inverse ? -1 : 1;
  if (this->real_side == RealSide::Neither) {
    in = {{2 * whole, this->input_step, 1}, this->window, {scale, scale * sign}};
    out = {{2 * whole, this->result_step, 1}, nullptr, {1, sign}};
  } else if (this->real_side == RealSide::Input) {
    const T share = is_packed ? 0.5 : 1;
    in = {{whole, this->input_step, 0}, this->window, {scale * share, scale * share}};
    out = {{half, this->result_step, 1}, nullptr, {1, sign}};
  } else {
    in = {{half, this->input_step, 1}, nullptr, {1, sign}};
    out = {{whole, this->result_step, 0}, this->window, {scale, is_packed ? -scale : scale}};
  }
}

template <class T>
void Problem<T>::locate(int64_t index, int64_t& in_input, int64_t& in_result) const {
  in_input = in_result = 0;
  for (int axis = this->axis_count - 1; axis >= 0; --axis) {
    const SignalAxis& along = this->axes[axis];
    const int64_t position = axis == 0 ? index : index % along.extent;
    index = axis == 0 ? 0 : index / along.extent;
    in_input +=
        axis == this->axis_count - 1 ? along_last_axis(position) : position * along.input_stride;
    in_result += position * along.result_stride;
  }
}

template struct Problem<float>;
template struct Problem<double>;

namespace {

template <class T>
class Batch {
 public:
  Batch(const Problem<T>& problem, Scratch& scratch)
      : problem_(problem),
        transform_(problem.points, scratch),
        room_(LaneTransform<T>::room_for(problem.points)),
        input_factors_(problem.in.all_factors(scratch)),
        result_factors_(problem.out.all_factors(scratch)) {
    if (problem.is_packed) {
      roots_ = Roots(problem.length, scratch).table<T>(problem.points / 2 + 1, scratch);
    }
    auto* slots = scratch.take<int32_t>(problem.in.components.count);
    for (int64_t index = 0; index < problem.in.components.count; ++index) {
      slots[index] = static_cast<int32_t>(slot_of(index));
    }
    slots_ = slots;
  }

  /// An upper bound on the scratch that it uses.
  static int64_t bytes_for(const Problem<T>& problem) {
    constexpr int64_t kTablesPerElement = 20 * sizeof(T);
    constexpr int64_t kWidest = 128;  // so that the choice of method is the same on every target
    const int64_t staged = problem.real_side == RealSide::Result ? problem.length / 2 : 0;
    return (LaneTransform<T>::room_for(problem.points) + staged) * kWidest +
           problem.length * kTablesPerElement;
  }

  void run(int64_t first, int64_t count, Lanes<T>* buffer) const {
    Bundle<T> inputs{count, {}};
    Bundle<T> results{count, {}};
    locate(first, inputs, results);
    auto* components = reinterpret_cast<Native<T>*>(buffer);
    read_bundle(components, slots_, input_factors_, problem_.input, problem_.in.components, inputs);
    if (problem_.real_side == RealSide::Result) {
      expand_half_spectrum(buffer);
    } else if (problem_.real_side == RealSide::Input && !problem_.is_packed) {
      for (int64_t k = 0; k < problem_.points; ++k) {
        buffer[transform_.place(k)].imaginary = Native<T>{};
      }
    }
    transform_.run(buffer);
    if (problem_.real_side == RealSide::Input) {
      finish_half_spectrum(buffer);
    }
    const int64_t spacing = problem_.real_side == RealSide::Result && !problem_.is_packed ? 2 : 1;
    write_bundle(problem_.result, problem_.out.components, results, components, spacing,
                 result_factors_);
  }

 private:
  int64_t slot_of(int64_t component) const {
    if (problem_.real_side == RealSide::Result) {
      return 2 * room_ + component;
    }
    if (problem_.real_side == RealSide::Input && !problem_.is_packed) {
      return 2 * transform_.place(component);
    }
    return 2 * transform_.place(component / 2) + component % 2;
  }

  /// Divides only where the last axis starts again.
  void locate(int64_t first, Bundle<T>& inputs, Bundle<T>& results) const {
    const SignalAxis& last = problem_.axes[problem_.axis_count - 1];
    int64_t position = first % last.extent;
    for (int64_t lane = 0; lane < inputs.lanes; ++lane) {
      if (lane == 0 || position == 0) {
        problem_.locate(first + lane, inputs.starts[lane], results.starts[lane]);
      } else {
        inputs.starts[lane] = inputs.starts[lane - 1] + problem_.along_last_axis(position) -
                              problem_.along_last_axis(position - 1);
        results.starts[lane] = results.starts[lane - 1] + last.result_stride;
      }
      position = position + 1 == last.extent ? 0 : position + 1;
    }
  }

  void expand_half_spectrum(Lanes<T>* buffer) const {
    const int64_t points = problem_.points;
    Lanes<T>* half = buffer + room_;
    half[0].imaginary = Native<T>{};
    if (problem_.is_packed) {
      half[points].imaginary = Native<T>{};
    }
    for (int64_t k = 0; 2 * k <= points; ++k) {
      Lanes<T> low = half[k];
      Lanes<T> high = conjugate(low);
      if (problem_.is_packed) {
        high = half[points - k];
        untangle(low, high, spread(roots_[k]));
      }
      buffer[transform_.place(k == 0 ? 0 : points - k)] = high;
      buffer[transform_.place(k)] = low;
    }
  }

  void finish_half_spectrum(Lanes<T>* buffer) const {
    const int64_t points = problem_.points;
    if (problem_.is_packed) {
      buffer[points] = buffer[0];
      for (int64_t k = 0; 2 * k <= points; ++k) {
        Lanes<T> low = buffer[k];
        Lanes<T> high = buffer[points - k];
        untangle(low, high, spread(roots_[k]));
        buffer[points - k] = high;
        buffer[k] = low;
      }
      buffer[points].imaginary = Native<T>{};
    }
    buffer[0].imaginary = Native<T>{};
  }

  const Problem<T>& problem_;
  LaneTransform<T> transform_;
  int64_t room_;
  const T* input_factors_;
  const T* result_factors_;
  const Complex<T>* roots_ = nullptr;
  const int32_t* slots_ = nullptr;
};

template <class T>
bool suits_batches(const Problem<T>& problem) {
  constexpr int64_t kTooShortToSplit = 256;
  constexpr int64_t kLimit = SpectrumScratch::kShortLength * SpectrumScratch::kPerShortElement;
  return problem.points <= kTooShortToSplit ||
         (3 * problem.signals >= kNativeLanes<T> && Batch<T>::bytes_for(problem) <= kLimit);
}

template <class T>
void transform_batches(const Workers& workers, const Problem<T>& problem) {
  constexpr int64_t kWidth = kNativeLanes<T>;
  Scratch shared = Scratch::first_of(workers);
  const Batch<T> batch(problem, shared);
  // Signals that lie side by side are moved as vectors, if no bundle straddles two runs of them.
  const int64_t extent = problem.axes[problem.axis_count - 1].extent;
  const bool are_dense = problem.in.components.is_dense() && problem.out.components.is_dense();
  const int64_t run = !are_dense && 4 * extent >= kWidth ? extent : problem.signals;
  const int64_t per_run = ceil_div(run, kWidth);
  const int64_t bundles = problem.signals / run * per_run;
  for_each_range(workers, bundles, problem.work(), [&](Range range, void* own) {
    for (int64_t bundle = range.first; bundle < range.first + range.count; ++bundle) {
      const int64_t within = bundle % per_run * kWidth;
      batch.run(bundle / per_run * run + within, smaller(kWidth, run - within),
                shared.in(own).rest<Lanes<T>>());
    }
  });
}

}  // namespace
}  // namespace fft

template <class T>
void spectrum(const Workers& workers, const SpectrumArguments<T>& arguments) {
  const fft::Problem<T> problem(arguments);
  if (problem.signals == 0 || problem.length == 0) {
    return;
  }
  if (fft::suits_batches(problem)) {
    fft::transform_batches(workers, problem);
  } else {
    fft::transform_long_signals(workers, problem);
  }
}

template void spectrum(const Workers&, const SpectrumArguments<float>&);
template void spectrum(const Workers&, const SpectrumArguments<double>&);

}  // namespace symtrace::rt
