// Prepares an image as the model's own processor does.
#pragma once

#include <symtrace/tasks/pretrained.h>

#include <array>
#include <optional>

#include "runtime/tasks/base/givens.h"
#include "runtime/tasks/folder/resize.h"
#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

/// A symtrace_image with its own dense pixels.
struct OwnImage {
  static OwnImage copy_of(const symtrace_image& image);

  symtrace_image view() const { return {levels.data(), width, height, 0}; }
  bool operator==(const OwnImage&) const = default;

  int32_t width;
  int32_t height;
  std::vector<uint8_t> levels;
};

class ImageSteps {
 public:
  struct Size {
    int64_t height;
    int64_t width;
  };

  /// From `image` in a description.
  explicit ImageSteps(const Setting& steps);

  /// These refuse an image without pixels, and one that would become huge.
  std::array<int64_t, 3> shape_of(const symtrace_image& image) const;
  Pixels prepare(const symtrace_image& image) const;
  /// Writes as many floats as `shape_of` says.
  void prepare(const symtrace_image& image, float* values) const;
  /// Only resizes, with the filter of these steps.
  OwnImage resized_to(const symtrace_image& image, Size size) const;

 private:
  static std::optional<Size> size_in(const Setting& setting);
  Size resized(const symtrace_image& image) const;
  Size in_multiples(const symtrace_image& image) const;
  OwnImage squared(const symtrace_image& image) const;
  bool is_width_first(const symtrace_image& image, Size size) const;
  int64_t crop_start(int64_t gap) const;

  std::optional<Size> size_;
  /// Of the sides, after resizing. 0 is no bound.
  int64_t shortest_ = 0;
  int64_t longest_ = 0;
  /// Both sides become multiples of it, unless it is 0.
  int64_t multiple_ = 0;
  /// Whether `size_` then gives only one side, the one that changes less.
  bool keeps_ratio_;
  /// The colour with which an image is first padded to a square.
  std::optional<std::array<uint8_t, 3>> square_fill_;
  std::optional<Size> crop_;
  bool rounds_crop_;
  Filter filter_;
  bool is_width_always_first_;
  /// One affine map covers rescaling, normalising and the order of the channels: `black_`, and what
  /// a level of each of the image's channels adds to it.
  size_t channels_;
  std::array<float, 3> black_{};
  std::array<std::array<float, 3>, 3> colors_{};
};

}  // namespace symtrace::tasks
