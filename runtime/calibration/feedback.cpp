// Error feedback, as in GPTQ (Frantar and others, 2022), with a column in each lane.
//
// If the inputs' second moments are R'R with R upper triangular, then errors e in a column's
// weights cost |Re|^2. Row j of Re has only the errors from place j on. So the places are rounded
// from the last to the first, each to the integer that brings its own row nearest to zero.
//
// A group's scale is chosen when the group is reached. It is rounded with each of several scales,
// feedback and all, and keeps the one that costs least.
#include "runtime/calibration/kernels.h"
#include "runtime/kernels/micro/copy.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt::calibration {
namespace {

constexpr int64_t kVectors = kFeedbackColumns / kLanes;
/// A rounding is one chain of dependent operations, so several take turns.
constexpr int kAtOnce = 4;
constexpr float kInfinity = __builtin_inff();

Floats as_bfloat16(Floats x) {
  return __builtin_bit_cast(Floats, (__builtin_bit_cast(Mask, x) + 0x8000) & ~0xffff);
}

/// One group of a vector of columns. Its arrays are in the order of the places.
class GroupRounder {
 public:
  /// `pulls` is what the groups that are done ask of each weight, with kVectors to a place.
  GroupRounder(const FeedbackArguments& arguments, int64_t first, const Floats* weights,
               const Floats* pulls)
      : count_(arguments.group),
        step_(arguments.factor_step),
        order_(arguments.order + first),
        factor_(arguments.factor + first * (step_ + 1)),
        costs_(arguments.costs + first),
        limit_(static_cast<float>(stored_zero(arguments.bits))),
        is_bounded_(arguments.rotates && arguments.bits == 8) {
    for (int64_t place = 0; place < count_; ++place) {
      weights_[place] = weights[order_[place]];
      targets_[place] = weights_[place] + pulls[place * kVectors];
    }
  }

  /// False if no scale has a finite cost.
  bool choose_scale(Floats& best) const {
    constexpr int kMostTries = 256;
    const int tries = is_bounded_ ? 8 : 16;
    const Floats unit = is_bounded_ ? bounded_scale() : extreme() / -limit_;
    Floats least = splat(kInfinity);
    for (int done = 0; done < tries || (done < kMostTries && any(least == kInfinity));
         done += kAtOnce) {
      Floats scales[kAtOnce];
      Floats costs[kAtOnce];
      Floats wholes[kLargestGroup][kAtOnce];
      for (int each = 0; each < kAtOnce; ++each) {
        scales[each] = as_bfloat16(unit * stretch(done + each, tries));
      }
      round(scales, wholes, costs);
      for (int each = 0; each < kAtOnce; ++each) {
        best = costs[each] < least ? scales[each] : best;
        least = costs[each] < least ? costs[each] : least;
      }
    }
    return !any(least == kInfinity);
  }

  /// The cost is infinite where the integers break their bounds.
  template <int kCount>
  void round(const Floats (&scales)[kCount], Floats (*wholes)[kCount],
             Floats (&costs)[kCount]) const {
    constexpr float kLargestSquaredNorm = 181 * 181;  // as Bounds::Norms says
    Floats errors[kLargestGroup][kCount];
    Floats inverses[kCount];
    Floats norms[2 * kLargestGroup / Run::kLength][kCount] = {};
    for (int each = 0; each < kCount; ++each) {
      inverses[each] = 1 / scales[each];
      costs[each] = Floats{};
    }
    for (int64_t place = count_ - 1; place >= 0; --place) {
      Floats wanted[kCount];
#pragma GCC unroll 4
      for (int each = 0; each < kCount; ++each) {
        wanted[each] = targets_[place];
      }
      for (int64_t done = count_ - 1; done > place; --done) {
        const Floats share = splat(factor_[place * step_ + done]);
#pragma GCC unroll 4
        for (int each = 0; each < kCount; ++each) {
          wanted[each] = multiply_add(share, errors[done][each], wanted[each]);
        }
      }
      const int64_t input = order_[place] & (count_ - 1);
      Floats* const norm = norms[input / Run::kLength * 2 + input / 2 % 2];
#pragma GCC unroll 4
      for (int each = 0; each < kCount; ++each) {
        const Floats whole = wholes[place][each] = nearest(wanted[each] * inverses[each]);
        const Floats miss = wanted[each] - whole * scales[each];
        errors[place][each] = weights_[place] - whole * scales[each];
        costs[each] = multiply_add(miss * costs_[place], miss, costs[each]);
        norm[each] = multiply_add(whole, whole, norm[each]);
      }
    }
    for (int64_t half = 0; is_bounded_ && half < 2 * count_ / Run::kLength; ++half) {
      for (int each = 0; each < kCount; ++each) {
        costs[each] = norms[half][each] > kLargestSquaredNorm ? splat(kInfinity) : costs[each];
      }
    }
  }

 private:
  Floats nearest(Floats x) const {
    x = x < -limit_ ? splat(-limit_) : x;
    return (x > limit_ - 1 ? splat(limit_ - 1) : x) + kRounder - kRounder;
  }

  /// With its sign, so that it can take the one more integer that lies below zero.
  Floats extreme() const {
    Floats found = splat(0x1p-56F);
    for (int64_t place = 0; place < count_; ++place) {
      found = targets_[place] * targets_[place] > found * found ? targets_[place] : found;
    }
    return found;
  }

  Floats bounded_scale() const {
    Floats by_input[kLargestGroup];
    for (int64_t place = 0; place < count_; ++place) {
      by_input[order_[place] & (count_ - 1)] = targets_[place];
    }
    Floats scale = squared_scale(by_input, count_, Bounds::Norms);
    for (int lane = 0; lane < kLanes; ++lane) {
      scale[lane] = __builtin_sqrtf(scale[lane]);
    }
    return scale;
  }

  /// Of scale number `index`. Those after the usual `tries` grow until the integers are in bounds.
  float stretch(int index, int tries) const {
    const auto further = static_cast<float>(larger(index - tries + 1, 0));
    const float along =
        static_cast<float>(smaller(index, tries - 1)) / static_cast<float>(tries - 1);
    // The fewer the integers, the more it pays to clip the largest weight.
    const float width = 1.1F / __builtin_sqrtf(limit_);
    return (is_bounded_ ? 0.99F + 0.05F * along : 1 + width * (along - 0.4F)) *
           (1 + 0.02F * further * further);
  }

  int64_t count_;
  int64_t step_;
  const int64_t* order_;
  const float* factor_;
  const float* costs_;
  float limit_;
  bool is_bounded_;
  Floats weights_[kLargestGroup];
  Floats targets_[kLargestGroup];
};

/// Up to kFeedbackColumns columns.
class Strip {
 public:
  Strip(const FeedbackArguments& arguments, int64_t column, Scratch memory)
      : arguments_(arguments),
        depth_(arguments.depth),
        column_(column),
        columns_(smaller(kFeedbackColumns, arguments.columns - column)),
        weights_(memory.take<Floats>(kVectors * depth_)),
        errors_(memory.take<Floats>(kVectors * depth_)),
        pulls_(memory.take<Floats>(kVectors * kLargestGroup)) {}

  bool run(const Workers& alone) const {
    read();
    for (int64_t first = depth_ - arguments_.group; first >= 0; first -= arguments_.group) {
      gather_pulls(alone, first);
      for (int64_t vector = 0; vector * kLanes < columns_; ++vector) {
        if (!round_group(first, vector)) {
          return false;
        }
      }
    }
    if (arguments_.restored != nullptr) {
      restore();
    }
    return true;
  }

 private:
  float smoothing(int64_t input) const {
    return arguments_.smoothing != nullptr ? arguments_.smoothing[input] : 1;
  }

  void rotate_all() const {
    for (int64_t at = 0; arguments_.rotates && at < kVectors * depth_; at += arguments_.group) {
      rotate(weights_ + at, arguments_.group);
    }
  }

  void read() const {
    const Strided& source = arguments_.weights;
    __builtin_memset(errors_, 0, static_cast<size_t>(kVectors * depth_) * sizeof(Floats));
    widen_rows(reinterpret_cast<float*>(errors_), kFeedbackColumns,
               {source, column_ * source.strides[1], source.strides[0], source.strides[1], depth_,
                columns_});
    const auto gain = static_cast<float>(arguments_.rotates ? arguments_.group : 1);
    for (int64_t input = 0; input < depth_; ++input) {
      const float factor = 1 / (gain * smoothing(input));
      for (int64_t vector = 0; vector < kVectors; ++vector) {
        weights_[vector * depth_ + input] = errors_[input * kVectors + vector] * factor;
      }
    }
    rotate_all();
  }

  void gather_pulls(const Workers& alone, int64_t first) const {
    const int64_t done = first + arguments_.group;
    const int64_t step = arguments_.factor_step;
    const auto keep = [](const void* self, const Block& block) {
      auto* const pulls = reinterpret_cast<float*>(static_cast<const Strip*>(self)->pulls_);
      for (int64_t row = 0; row < block.rows; ++row) {
        __builtin_memcpy(pulls + (block.first_row + row) * kFeedbackColumns + block.first_column,
                         static_cast<const float*>(block.data) + row * block.stride,
                         static_cast<size_t>(block.columns) * sizeof(float));
      }
    };
    strided_product<float>(
        alone, {.rows = arguments_.group,
                .depth = depth_ - done,
                .columns = kFeedbackColumns,
                .left = {arguments_.factor + first * step + done, DType::F32, {step, 1}},
                .right = {errors_ + done * kVectors, DType::F32, {kFeedbackColumns, 1}},
                .epilogue = {keep, this}});
  }

  bool round_group(int64_t first, int64_t vector) const {
    Floats* const weights = weights_ + vector * depth_;
    const GroupRounder rounder(arguments_, first, weights, pulls_ + vector);
    Floats scale[1] = {};
    if (!rounder.choose_scale(scale[0])) {
      return false;
    }
    Floats cost[1];
    Floats wholes[kLargestGroup][1];
    rounder.round(scale, wholes, cost);
    const int64_t column = column_ + vector * kLanes;
    const int64_t lanes = smaller(kLanes, column_ + columns_ - column);
    for (int64_t place = 0; place < arguments_.group; ++place) {
      const int64_t input = arguments_.order[first + place];
      const Floats rounded = wholes[place][0] * scale[0];
      errors_[(first + place) * kVectors + vector] = weights[input] - rounded;
      weights[input] = rounded;
    }
    for (int64_t lane = 0; lane < lanes; ++lane) {
      int8_t* const integers = arguments_.integers + (column + lane) * depth_;
      for (int64_t place = 0; place < arguments_.group; ++place) {
        integers[arguments_.order[first + place]] = static_cast<int8_t>(wholes[place][0][lane]);
      }
      arguments_.scales[((column + lane) * depth_ + arguments_.order[first]) / arguments_.group] =
          narrow<BFloat16>(scale[0][lane]);
    }
    return true;
  }

  void restore() const {
    rotate_all();
    for (int64_t input = 0; input < depth_; ++input) {
      for (int64_t vector = 0; vector < kVectors; ++vector) {
        errors_[input * kVectors + vector] = weights_[vector * depth_ + input] * smoothing(input);
      }
    }
    const Strided source{errors_, DType::F32, {}};
    widen_rows(arguments_.restored + column_ * depth_, depth_,
               {source, 0, 1, kFeedbackColumns, columns_, depth_});
  }

  const FeedbackArguments& arguments_;
  int64_t depth_;
  int64_t column_;
  int64_t columns_;
  Floats* weights_;  // [vector][input]; each is replaced as it is rounded
  Floats* errors_;   // [place][vector]
  Floats* pulls_;    // [place in the group][vector]
};

}  // namespace

bool round_with_feedback(const Workers& workers, const FeedbackArguments& arguments) {
  bool is_finite = true;
  workers.run(
      workers.count(), ceil_div(arguments.columns, kFeedbackColumns),
      [&](int64_t task, void* scratch) {
        Scratch memory(scratch);
        memory.take<char>(kProductScratchBytes);
        if (!Strip(arguments, task * kFeedbackColumns, memory).run(workers.alone(scratch))) {
          __atomic_store_n(&is_finite, false, __ATOMIC_RELAXED);
        }
      });
  return is_finite;
}

}  // namespace symtrace::rt::calibration
