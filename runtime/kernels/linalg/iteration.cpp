// The sweeps are those of Golub and Van Loan, and that without a shift is Demmel and Kahan's.
#include "runtime/kernels/linalg/iteration.h"

namespace symtrace::rt::linalg {
namespace {

using Turn = Rotations::Turn;

constexpr double kEpsilon = 0x1p-53;

/// Sets the turn that takes (x, y) to (length, 0), and gives that length.
[[gnu::always_inline]] inline double aim(Turn& turn, double x, double y) {
  const double square = x * x + y * y;
  if (square < 0x1p-900) [[unlikely]] {
    constexpr double kLift = 0x1p600;
    const double lifted = fn::hypot(x * kLift, y * kLift);
    turn = lifted == 0 ? Turn{1, 0} : Turn{x * kLift / lifted, y * kLift / lifted};
    return lifted / kLift;
  }
  // The root and the division need not wait for each other.
  const double length = fn::sqrt(square);
  const double inverse = 1 / square;
  turn = {x * inverse * length, y * inverse * length};
  return length;
}

/// Calls `sweep(first, last, noise)` on the last block that has no zero beside its diagonal, until
/// there is none. An element no greater than `noise` is lost in that block's rounding.
template <class Sweep>
bool iterate(Band band, const Sweep& sweep) {
  constexpr int64_t kMostSweepsForEach = 40;
  constexpr double kLeastNoise = 0x1p-400;  // so that no square underflows
  double* const beside = band.beside;
  int64_t sweeps = 0;
  Pace pace;
  for (int64_t last = band.order - 1; last > 0;) {
    int64_t first = last;
    double greatest = fn::abs(band.diagonal[last]);
    for (; first > 0 && beside[first - 1] != 0; --first) {
      greatest = std::max(greatest,
                          std::max(fn::abs(band.diagonal[first - 1]), fn::abs(beside[first - 1])));
    }
    const double noise = std::max(greatest * kEpsilon, kLeastNoise);
    bool splits = false;
    for (int64_t at = first; at < last; ++at) {
      // Among equal values, the shift's own rounding keeps a few units of noise from shrinking.
      const double least = std::min(fn::abs(band.diagonal[at]), fn::abs(band.diagonal[at + 1]));
      if (fn::abs(beside[at]) <= std::max(noise, 32 * kEpsilon * least)) {
        beside[at] = 0;
        splits = true;
      }
    }
    if (first == last) {
      --last;
    } else if (!splits) {
      if (++sweeps > kMostSweepsForEach * band.order) {
        return false;
      }
      pace.step(last - first);
      sweep(first, last, noise);
    }
  }
  return true;
}

/// The eigenvalue of [a b; b c] that is nearer to c, where b is not 0.
double wilkinson_shift(double a, double b, double c) {
  const double half = (a - c) / 2;
  return c - b * b / (half + fn::copysign(fn::sqrt(half * half + b * b), half));
}

/// The lesser singular value of [a b; 0 c].
double least_singular_value(double a, double b, double c) {
  const double sum = fn::abs(a) + fn::abs(c);
  const double gap = fn::abs(a) - fn::abs(c);
  return 2 * fn::abs(a * c) / (fn::sqrt(sum * sum + b * b) + fn::sqrt(gap * gap + b * b));
}

void symmetric_sweep(double* d, double* e, int64_t count, Turn* turns) {
  double x = d[0] - wilkinson_shift(d[count - 1], e[count - 1], d[count]);
  double bulge = e[0];
  for (int64_t at = 0; at < count; ++at) {
    const double length = aim(turns[at], x, bulge);
    const auto [cosine, sine] = turns[at];
    const double mixed = sine * (d[at + 1] - d[at]) + 2 * cosine * e[at];
    d[at] += sine * mixed;
    d[at + 1] -= sine * mixed;
    x = cosine * mixed - e[at];
    if (at > 0) {
      e[at - 1] = length;
    }
    if (at + 1 < count) {
      bulge = sine * e[at + 1];
      e[at + 1] *= cosine;
    }
  }
  e[count - 1] = x;
}

void bidiagonal_sweep(double* d, double* e, int64_t count, Turn* left, Turn* right) {
  const double shift = least_singular_value(d[count - 1], e[count - 1], d[count]);
  double x = (fn::abs(d[0]) - shift) * (fn::copysign(1.0, d[0]) + shift / d[0]);
  double bulge = e[0];
  for (int64_t at = 0; at < count; ++at) {
    const double length = aim(right[at], x, bulge);
    const Turn r = right[at];
    const double above = r.cosine * e[at] - r.sine * d[at];
    const double next = r.cosine * d[at + 1];
    d[at] = aim(left[at], r.cosine * d[at] + r.sine * e[at], r.sine * d[at + 1]);
    const Turn l = left[at];
    x = l.cosine * above + l.sine * next;
    d[at + 1] = l.cosine * next - l.sine * above;
    if (at > 0) {
      e[at - 1] = length;
    }
    if (at + 1 < count) {
      bulge = l.sine * e[at + 1];
      e[at + 1] *= l.cosine;
    }
  }
  e[count - 1] = x;
}

/// Moves a zero on the diagonal to its end, and splits it off.
void unshifted_sweep(double* d, double* e, int64_t count, Turn* left, Turn* right) {
  Turn l = {1, 0};
  Turn r = {1, 0};
  for (int64_t at = 0; at < count; ++at) {
    const double length = aim(r, d[at] * r.cosine, e[at]);
    if (at > 0) {
      e[at - 1] = l.sine * length;
    }
    d[at] = aim(l, l.cosine * length, d[at + 1] * r.sine);
    left[at] = l;
    right[at] = r;
  }
  const double end = d[count] * r.cosine;
  d[count] = end * l.cosine;
  e[count - 1] = end * l.sine;
}

}  // namespace

Turn* Rotations::add_sweep(Range rows) {
  if (count_ == kMostSweeps) {
    flush();
  }
  sweeps_[count_] = rows;
  return turns_ + count_++ * x_.rows;
}

template <int kVectors>
void Rotations::rotate_strip(int64_t column) const {
  const int64_t pitch = x_.pitch;
  for (int64_t sweep = 0; sweep < count_; ++sweep) {
    const Turn* turn = turns_ + sweep * x_.rows + sweeps_[sweep].first;
    double* row = x_[sweeps_[sweep].first] + column;
    Doubles carried[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      carried[i] = load_native(row + i * kWidth);
    }
    for (const Turn* end = turn + sweeps_[sweep].count; turn < end; ++turn, row += pitch) {
      const Doubles cosine = splat_native(turn->cosine);
      const Doubles sine = splat_native(turn->sine);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        const Doubles next = load_native(row + pitch + i * kWidth);
        store_native(row + i * kWidth, multiply_add(cosine, carried[i], sine * next));
        carried[i] = multiply_add(-sine, carried[i], cosine * next);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      store_native(row + i * kWidth, carried[i]);
    }
  }
}

void Rotations::flush() {
  constexpr int kAtOnce = 4;
  constexpr int64_t kStrip = kAtOnce * kWidth;
  for_each_unit(workers_, ceil_div(x_.columns, kStrip), 2 * volume(count_, x_.rows, x_.columns),
                [&](int64_t strip) {
                  int64_t column = strip * kStrip;
                  if (column + kStrip - kWidth < x_.columns) {
                    return rotate_strip<kAtOnce>(column);
                  }
                  for (; column < x_.columns; column += kWidth) {
                    rotate_strip<1>(column);
                  }
                });
  count_ = 0;
}

bool diagonalize_symmetric(Band band, Rotations& vectors) {
  const bool converged = iterate(band, [&](int64_t first, int64_t last, double /*noise*/) {
    symmetric_sweep(band.diagonal + first, band.beside + first, last - first,
                    vectors.add_sweep({first, last - first}) + first);
  });
  vectors.flush();
  return converged;
}

bool diagonalize_bidiagonal(Band band, Rotations& left, Rotations& right) {
  const bool converged = iterate(band, [&](int64_t first, int64_t last, double noise) {
    auto* sweep = bidiagonal_sweep;
    for (int64_t at = first; at <= last; ++at) {
      if (fn::abs(band.diagonal[at]) <= noise) {
        band.diagonal[at] = 0;
        sweep = unshifted_sweep;
      }
    }
    const Range rows = {first, last - first};
    sweep(band.diagonal + first, band.beside + first, rows.count, left.add_sweep(rows) + first,
          right.add_sweep(rows) + first);
  });
  left.flush();
  right.flush();
  return converged;
}

}  // namespace symtrace::rt::linalg
