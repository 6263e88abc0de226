// The kernels that symtracec runs itself, to calibrate. They are built into a module for each
// instruction set, and it opens the best one for its CPU.
#pragma once

#include "runtime/kernels/attention/attention.h"
#include "runtime/kernels/attention/paged.h"
#include "runtime/kernels/recurrence/recurrence.h"

namespace symtrace::rt::calibration {

/// Rounds a matrix an input at a time, and moves the weights of the inputs still to come so that
/// they make up for each error.
struct FeedbackArguments {
  int64_t depth;  // whole groups
  int64_t columns;
  int64_t bits;
  int64_t group;
  bool rotates;
  Strided weights;  // [depth, columns]
  /// What each input is to be multiplied by, and so its weights divided by. May be null.
  const float* smoothing;
  /// The input at each place. A group's are together, and the last place is rounded first.
  const int64_t* order;
  /// [depth, depth] by places: an upper factor of the inputs' second moments, with each row divided
  /// by its diagonal element.
  const float* factor;
  int64_t factor_step;  // from one row to the next
  /// The squares of those elements, which are the costs of an error that nothing makes up for.
  const float* costs;
  int8_t* integers;  // [columns, depth]
  BFloat16* scales;  // [columns, groups]
  /// [columns, depth]: the weights that those stand for, to go with the model's own inputs. May be
  /// null.
  float* restored;
};

/// The columns of one task.
inline constexpr int64_t kFeedbackColumns = 64;

constexpr int64_t feedback_scratch_bytes(int64_t depth) {
  return kProductScratchBytes + 4 * kFeedbackColumns * (2 * depth + kLargestGroup);
}

/// False if some group's errors were not finite.
bool round_with_feedback(const Workers& workers, const FeedbackArguments& arguments);

struct Kernels {
  decltype(&rt::strided_product<float>) multiply;
  decltype(&rt::attention) attention;
  decltype(&rt::store_in_pages) store_in_pages;
  decltype(&rt::paged_attention) paged_attention;
  decltype(&rt::recurrence) recurrence;
  decltype(&calibration::round_with_feedback) round_with_feedback;
};

inline constexpr const char* kKernelsSymbol = "symtrace_calibration_kernels";

}  // namespace symtrace::rt::calibration
