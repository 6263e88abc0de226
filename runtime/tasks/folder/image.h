// Prepares an image as the model's own processor does.
#pragma once

#include <symtrace/tasks/pretrained.h>

#include <array>
#include <optional>

#include "runtime/tasks/folder/resize.h"
#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

struct Pixels {
  std::vector<float> values;
  /// Channels, height and width.
  std::array<int64_t, 3> shape;
};

class ImageSteps {
 public:
  /// From `image` in a description.
  explicit ImageSteps(const Setting& steps);

  /// These refuse an image without pixels, and one that would become huge.
  std::array<int64_t, 3> shape_of(const symtrace_image& image) const;
  Pixels prepare(const symtrace_image& image) const;
  /// Writes as many floats as `shape_of` says.
  void prepare(const symtrace_image& image, float* values) const;

 private:
  struct Size {
    int64_t height;
    int64_t width;
  };

  static std::optional<Size> size_in(const Setting& setting);
  Size resized(const symtrace_image& image) const;
  int64_t crop_start(int64_t gap) const;

  std::optional<Size> size_;
  /// Of the sides, after resizing. 0 is no bound.
  int64_t shortest_ = 0;
  int64_t longest_ = 0;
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
