// The bytes of a page of keys and values, on the host and on a GPU alike.
//
// A page holds kPageTokens positions of one sequence, one key head after another. A head is
//
//   f32 key_scales[kPageTokens]
//   f32 value_scales[kPageTokens]
//   keys   [kPageTokens / 16][key width / depth][16 positions][depth]
//   values [value width / 16][kPageTokens / depth][16 columns][depth]
//
// Elements are f32, with a depth of 1 and no use for the scales. Or they are signed integers of 16
// or 8 bits, with a depth of 2, that their position's scale multiplies. So neither product of an
// attention sums across the lanes of a vector, and each pair feeds one integer multiply-add.
// Padding, and positions that were never stored, may hold anything.
#pragma once

#include <cstdint>

namespace symtrace::rt {

inline constexpr int64_t kPageTokens = 64;
inline constexpr int64_t kPagePanel = 16;

/// At 16 bits, a value's largest element and a key's Euclidean length become this. A key times a
/// query of that length then fits 32 bits, at any width.
inline constexpr float kLongest16 = 32000;
/// At 8 bits, the largest element of either becomes this.
inline constexpr float kLargest8 = 127;
/// No size counts as less, so that its square and its inverse are normal numbers. A key or a value
/// that is not finite gets a scale that is not.
inline constexpr float kLeastSize = 1e-15F;

struct PageLayout {
  int64_t key_width;
  int64_t value_width;
  int64_t bits;  // 32, 16 or 8

  // Places in a head, in bytes.
  static constexpr int64_t kKeyScales = 0;
  static constexpr int64_t kValueScales = 4 * kPageTokens;
  static constexpr int64_t kKeys = 8 * kPageTokens;
  constexpr int64_t values() const { return kKeys + kPageTokens * padded_key_width() * bits / 8; }
  constexpr int64_t head_bytes() const {
    return values() + kPageTokens * padded_value_width() * bits / 8;
  }

  constexpr int64_t depth() const { return bits == 32 ? 1 : 2; }
  constexpr int64_t padded_key_width() const { return (key_width + 1) / 2 * 2; }
  constexpr int64_t padded_value_width() const {
    return (value_width + kPagePanel - 1) / kPagePanel * kPagePanel;
  }

  // Places among a head's keys or values, in elements. `token` counts from the page's first.
  constexpr int64_t key_at(int64_t token, int64_t column) const {
    return in_panels(token, column, padded_key_width());
  }
  constexpr int64_t value_at(int64_t token, int64_t column) const {
    return in_panels(column, token, kPageTokens);
  }

 private:
  constexpr int64_t in_panels(int64_t across, int64_t along, int64_t length) const {
    const int64_t inner = along & (depth() - 1);
    return (across / kPagePanel * length + along - inner) * kPagePanel +
           across % kPagePanel * depth() + inner;
  }
};

/// An index that a check refuses is kept inside all the same.
constexpr int64_t clamped_index(int64_t index, int64_t extent) {
  return index < 0 ? 0 : (index < extent ? index : extent - 1);
}

}  // namespace symtrace::rt
