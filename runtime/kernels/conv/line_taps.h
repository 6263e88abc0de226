// The ways in which a LineTile takes the taps of a line of the filter.
//
// `with(tile, weight_step, body)` calls `body(add_line)`. That may then call `add_line(sums,
// pixels, weights, read, lanes)`, where `pixels` are at the start of the first window, `weights` at
// the first tap, and `read(pixel)` gives the vector that is to be multiplied. The padding is
// skipped.
#pragma once

#include "runtime/kernels/conv/inside.h"
#include "runtime/kernels/conv/line_blocks.h"
#include "runtime/kernels/micro/tile.h"
#include "runtime/simd/loops.h"

namespace symtrace::rt {

using LineSums = Floats[kTilePixels];

/// With no dilation, the windows overlap, and each pixel is read once for all that hold it.
template <int kWidth, int kStride>
struct Sliding {
  static bool suits(const ConvolutionAxis& width) {
    return width.kernel == kWidth && width.stride == kStride && width.dilation == 1;
  }

  template <class Body>
  static void with(const LineTile& tile, int64_t weight_step, const Body& body) {
    constexpr int kSpan = (kTilePixels - 1) * kStride + kWidth;
    const int64_t step = tile.a.channels;
    const auto run = [&](auto inside) {
      body([&](LineSums& sums, const float* pixels, const float* weights, const auto& read,
               auto lanes) {
        Floats taps[kWidth];
        uint32_t bits = inside;
        if constexpr (std::is_same_v<decltype(inside), uint32_t>) {
          asm volatile("" : "+r"(bits));  // or g++ keeps each bit in a register of its own
        }
#pragma GCC unroll 7
        for (int tap = 0; tap < kWidth; ++tap, weights = opaque(weights + weight_step)) {
          taps[tap] = load(weights, lanes);
        }
#pragma GCC unroll 20
        for (int at = 0; at < kSpan; ++at, pixels = opaque(pixels + step)) {
          if (((bits >> at) & 1) == 0) {
            continue;
          }
          const Floats value = read(pixels);
#pragma GCC unroll 7
          for (int pixel = 0; pixel < kTilePixels; ++pixel) {
            if (const int tap = at - pixel * kStride; tap >= 0 && tap < kWidth) {
              sums[pixel] = multiply_add(value, taps[tap], sums[pixel]);
            }
          }
        }
      });
    };
    constexpr std::integral_constant<uint32_t, low_bits(kSpan)> kAll;
    const uint32_t inside = inside_bits(tile.left, 1, kSpan, tile.a.width.input);
    inside == kAll ? run(kAll) : run(inside);
  }
};

struct TapByTap {
  static bool suits(const ConvolutionAxis& /*width*/) { return true; }

  template <class Body>
  static void with(const LineTile& tile, int64_t weight_step, const Body& body) {
    const ConvolutionAxis width = tile.a.width;
    const int64_t tap_step = width.dilation * tile.a.channels;
    const int64_t pixel_step = width.stride * tile.a.channels;
    const auto run = [&](const auto& mask_of) {
      body([&](LineSums& sums, const float* pixels, const float* weights, const auto& read,
               auto lanes) {
        for (int64_t tap = 0; tap < width.kernel; ++tap, pixels += tap_step) {
          const Floats weight = load(weights + tap * weight_step, lanes);
          const uint32_t inside = mask_of(tap);
#pragma GCC unroll 7
          for (int pixel = 0; pixel < kTilePixels; ++pixel) {
            if (((inside >> pixel) & 1) != 0) {
              sums[pixel] = multiply_add(read(pixels + pixel * pixel_step), weight, sums[pixel]);
            }
          }
        }
      });
    };
    const int64_t reach = (kTilePixels - 1) * width.stride + (width.kernel - 1) * width.dilation;
    if (tile.left >= 0 && tile.left + reach < width.input) {
      return run([](int64_t /*tap*/) { return low_bits(kTilePixels); });
    }
    uint32_t* const masks = tile.masks;
    for (int64_t tap = 0; tap < width.kernel; ++tap) {
      masks[tap] =
          inside_bits(tile.left + tap * width.dilation, width.stride, kTilePixels, width.input);
    }
    run([&](int64_t tap) { return masks[tap]; });
  }
};

inline void store_sums(float* to, int64_t step, const LineSums& sums) {
#pragma GCC unroll 7
  for (int pixel = 0; pixel < kTilePixels; ++pixel) {
    store(to + pixel * step, sums[pixel]);
  }
}

/// `Kernel<Way>::sum` for the first of the ways that suits.
template <template <class> class Kernel, class Way, class... Others>
auto first_suitable(const ConvolutionAxis& width) {
  if constexpr (sizeof...(Others) > 0) {
    if (!Way::suits(width)) {
      return first_suitable<Kernel, Others...>(width);
    }
  }
  return &Kernel<Way>::sum;
}

}  // namespace symtrace::rt
