// Resizes images of 8 bits with Pillow's filters and rounding, on which models were trained.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace symtrace::tasks {

/// As Pillow numbers them.
enum class Filter : uint8_t { Nearest, Lanczos, Bilinear, Bicubic, Box, Hamming };

/// Rows of pixels, which have one channel or three.
struct Levels {
  const uint8_t* data;
  size_t width;
  size_t height;
  size_t channels;
  size_t row_bytes;
};

/// What an axis becomes: `size` pixels, of which `count` from `first` on are wanted.
struct Stretch {
  size_t size;
  size_t first;
  size_t count;
};

/// Gives dense rows. Each of the two passes rounds, so their order shows in the result.
std::vector<uint8_t> resize(const Levels& image, Stretch across, Stretch down, Filter filter,
                            bool is_width_first);

}  // namespace symtrace::tasks
