// Convolution as a product for each tap, which reads the image where it lies. It copies nothing and
// skips the padding, of which a wide dilation meets a great deal.
#pragma once

#include "runtime/kernels/conv/conv.h"

namespace symtrace::rt {

/// The weights are in panels of f32, as for patches. Each group has whole panels of filters.
void tap_convolution(const Workers& workers, const ConvolutionArguments& arguments);

/// The largest block of the result that one task does.
inline constexpr int64_t kTapPixels = 288;
inline constexpr int64_t kTapFilters = 256;
inline constexpr int64_t kTapScratchBytes = 4 * kTapPixels * (kTapFilters + kPanel);

}  // namespace symtrace::rt
