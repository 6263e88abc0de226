// What the compiler and the kernels agree on about images of u8.
#pragma once

#include <cstdint>

namespace symtrace::rt {

/// A word of an image or of a filter holds this many bytes of the depth.
inline constexpr int64_t kBytesInWord = 4;

/// Sums of more products of bytes might not fit in 32 bits.
inline constexpr int64_t kMostByteDepth = 1 << 16;

/// The fewest channels of an image that is pooled in bytes.
inline constexpr int64_t kLeastResampledBytes = 16;

/// The rows of a table, which is f32[kRows, channels]. RoundToBytes works out
/// `rint(x * scale) + shift`, and ByteConvolution `rint(sum * scale + shift + other * weight)`. The
/// model's own bounds `low` and `high` follow, which are whole numbers or infinite. Whatever then
/// lies outside a byte is clipped.
struct ByteTable {
  static constexpr int kScale = 0;
  static constexpr int kShift = 1;
  static constexpr int kLow = 2;
  static constexpr int kHigh = 3;
  static constexpr int kWeight = 4;
  static constexpr int kRows = 5;
};

/// An image's loss is the sum of the squares of what was clipped, in steps. It is a sum of
/// integers, so the threads cannot change it.
struct ByteLoss {
  /// A NaN, or an element that is clipped by more, is not summed, but sets the bit `kLost`.
  static constexpr int32_t kMostExcess = 2048;
  static constexpr int64_t kLost = int64_t{1} << 62;
  /// An image is faint if it is not all zeros, and no element is so many steps from zero.
  static constexpr float kLeastPeak = 24;
};

/// The least step that FitToBytes takes. Its inverse is finite.
inline constexpr float kLeastByteStep = 1e-37F;

}  // namespace symtrace::rt
