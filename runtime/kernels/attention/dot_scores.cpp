// Puts queries and keys in the forms that the tiles of narrow elements multiply.
#include "runtime/kernels/attention/dot_scores.h"
#include "runtime/common/magnitude.h"
#include "runtime/kernels/micro/tile.h"
#include "runtime/simd/vector_math.h"

namespace symtrace::rt {
namespace {

using Words = Vector<int32_t>;

int64_t group_for(int64_t width) {
  return width % kLargestGroup == 0 ? kLargestGroup : Run::kLength;
}

void store_words(float* to, Words words) {
  store(to, __builtin_bit_cast(Floats, words));
}

/// The words take the front of the panel, and the scales lie after them.
int64_t scales_offset(int64_t width) {
  return width / 2 * kPanel;
}

}  // namespace

template <int kBits>
void pack_queries(float* panel, int64_t width, float scale) {
  for (float* lanes = panel; lanes < panel + kPanel; lanes += kLanes) {
    Floats scales[kMostDotWidth / Run::kLength];
    const int64_t group = kBits == 16 ? width : group_for(width);
    for (int64_t first = 0; first < width; first += group) {
      scales[first / group] = splat(scale);
      if constexpr (kBits == 16) {
        for (int64_t at = 0; at < width; at += 2) {
          const auto bits = [&](int64_t row) {
            return round_to_bfloat16(load(lanes + row * kPanel));
          };
          store_words(lanes + at / 2 * kPanel,
                      __builtin_bit_cast(Words, bits(at) >> 16U | bits(at + 1)));
        }
      } else {
        Floats x[kLargestGroup];
        for (int64_t at = 0; at < group; ++at) {
          x[at] = load(lanes + (first + at) * kPanel);
        }
        const Floats power = bring_near_one(x, group);
        rotate(x, group);
        const Floats unit = fn::sqrt(squared_scale(x, group, Bounds::Norms));
        write_words<Words, 8>(x, group, unit, [&](int64_t index, Words word) {
          store_words(lanes + (first / 4 + index) * kPanel, word);
        });
        scales[first / group] *= unit / static_cast<float>(group) * power;
      }
    }
    for (int64_t index = 0; index < width / group; ++index) {
      store(lanes + scales_offset(width) + index * kPanel, scales[index]);
    }
  }
}

template <int kBits>
void pack_keys(void* to, const float* keys, int64_t count, int64_t width) {
  if constexpr (kBits == 16) {
    for (int64_t at = 0; at < count * width; at += kLanes) {
      store(static_cast<BFloat16*>(to) + at, load(keys + at));
    }
  } else {
    quantize_block<float>(
        {count, width, {keys, DType::F32, {width, 1}}, {group_for(width), true, kBits}, to},
        {0, count}, {0, width});
  }
}

template <int kBits>
DotStrip scores_strip(const void* keys, const float* queries, int64_t width) {
  const int64_t runs = width * kBits / 8 / Run::kLength;
  return {.left = keys,
          .left_row_bytes = runs * (kBits == 16 ? Run::kLength : int64_t{sizeof(Run)}),
          .words = reinterpret_cast<const char*>(queries),
          .panel_bytes = width * Packing::kRowBytes,
          .scales = reinterpret_cast<const char*>(queries + scales_offset(width)),
          .scales_panel_bytes = width * Packing::kRowBytes,
          .scale_bytes = sizeof(float),
          .runs = runs,
          .runs_in_group = kBits == 16 ? runs : group_for(width) / Run::kLength};
}

#define SYMTRACE_SCORES(bits)                                           \
  template void pack_queries<bits>(float*, int64_t, float);             \
  template void pack_keys<bits>(void*, const float*, int64_t, int64_t); \
  template DotStrip scores_strip<bits>(const void*, const float*, int64_t)
SYMTRACE_SCORES(8);
SYMTRACE_SCORES(16);
#undef SYMTRACE_SCORES

}  // namespace symtrace::rt
