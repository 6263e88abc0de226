// Convolution of channels-last images in groups that are too narrow for a product. A vector of
// filters may span several groups, and each lane is given the channel of its own.
#pragma once

#include <numeric>

#include "runtime/kernels/conv/conv.h"

namespace symtrace::rt {

/// It takes f32, with weights in panels, and the scratch of a depthwise convolution.
void narrow_convolution(const Workers& workers, const ConvolutionArguments& arguments);

struct NarrowGroups {
  int64_t groups;
  /// Of one group.
  int64_t channels;
  int64_t filters;
  int64_t lanes;

  /// The most groups that a vector of filters spans.
  int64_t span() const {
    return smaller((filters - std::gcd(filters, lanes) + lanes - 1) / filters + 1, groups);
  }
  /// Whether one vector of the image holds all their channels.
  bool fit_one_load() const { return span() * channels <= lanes && lanes <= groups * channels; }
  bool are_taken() const { return span() <= 2 || fit_one_load(); }
};

}  // namespace symtrace::rt
