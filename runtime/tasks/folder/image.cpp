#include "runtime/tasks/folder/image.h"

#include <algorithm>
#include <cmath>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

constexpr int64_t kLongestSide = 1 << 16;
/// Pillow's own limit, past which it takes an image for an attack.
constexpr int64_t kMostPixels = (int64_t{1} << 30) / 12;

Levels levels_of(const symtrace_image& image) {
  if (image.width <= 0 || image.height <= 0) {
    refuse("an image of {} by {} has no pixels", image.width, image.height);
  }
  const auto width = static_cast<size_t>(image.width);
  if (image.pixels == nullptr) {
    fail(SYMTRACE_INVALID_ARGUMENT, "the pixels of an image are null");
  }
  if (image.row_bytes != 0 && image.row_bytes < 3 * width) {
    refuse("row_bytes: got {}, expected at least {} for {} pixels of red, green and blue",
           image.row_bytes, 3 * width, width);
  }
  return {image.pixels, width, static_cast<size_t>(image.height), 3,
          image.row_bytes != 0 ? image.row_bytes : 3 * width};
}

/// By the weights of ITU-R BT.601, in 16 bits.
std::vector<uint8_t> in_grey(const Levels& image) {
  std::vector<uint8_t> grey(image.height * image.width);
  for (size_t row = 0; row < image.height; ++row) {
    const uint8_t* pixel = image.data + row * image.row_bytes;
    for (uint8_t& level : std::span(grey).subspan(row * image.width, image.width)) {
      level = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + (1 << 15)) >> 16;
      pixel += 3;
    }
  }
  return grey;
}

/// The part of an axis of `size` that lies in a window, which may reach past both of its ends.
Stretch within(int64_t size, int64_t start, int64_t extent) {
  const int64_t first = std::max<int64_t>(start, 0);
  return {static_cast<size_t>(size), static_cast<size_t>(first),
          static_cast<size_t>(std::min(size, start + extent) - first)};
}

}  // namespace

OwnImage OwnImage::copy_of(const symtrace_image& image) {
  const Levels given = levels_of(image);
  OwnImage copy{image.width, image.height};
  copy.levels.reserve(3 * given.width * given.height);
  for (size_t row = 0; row < given.height; ++row) {
    const uint8_t* first = given.data + row * given.row_bytes;
    copy.levels.insert(copy.levels.end(), first, first + 3 * given.width);
  }
  return copy;
}

std::optional<ImageSteps::Size> ImageSteps::size_in(const Setting& setting) {
  if (!setting.is_set()) {
    return {};
  }
  const std::vector<Setting> sides = setting.items(2);
  const Size size{sides[0].integer(1, kLongestSide), sides[1].integer(1, kLongestSide)};
  if (size.height * size.width > kMostPixels) {
    setting.reject(fmt::format("at most {} pixels", kMostPixels));
  }
  return size;
}

ImageSteps::ImageSteps(const Setting& steps)
    : size_(size_in(steps["size"])),
      shortest_(steps["shortest"].is_set() ? steps["shortest"].integer(1, kLongestSide) : 0),
      longest_(steps["longest"].is_set() ? steps["longest"].integer(1) : 0),
      multiple_(steps["multiple"].is_set() ? steps["multiple"].integer(1, kLongestSide) : 0),
      keeps_ratio_(steps["keeps_ratio"].boolean_or(false)),
      crop_(size_in(steps["crop"])),
      rounds_crop_(steps["rounds_crop"].boolean()),
      filter_(static_cast<Filter>(steps["resample"].integer(0, static_cast<int>(Filter::Hamming)))),
      is_width_always_first_(steps["width_first"].boolean_or(false)),
      channels_(steps["black"].items().size()) {
  if (channels_ != 1 && channels_ != 3) {
    steps["black"].reject("a list of 1 or 3");
  }
  const auto read = [&](const Setting& color, std::array<float, 3>& values) {
    std::ranges::transform(color.items(channels_), values.begin(),
                           [](const Setting& each) { return static_cast<float>(each.real()); });
  };
  read(steps["black"], black_);
  for (size_t channel = 0; channel < channels_; ++channel) {
    read(steps["colors"].items(channels_)[channel], colors_[channel]);
  }
  if (const Setting fill = steps["square_fill"]; fill.is_set()) {
    std::ranges::transform(fill.items(3), square_fill_.emplace().begin(),
                           [](const Setting& each) { return each.integer(0, UINT8_MAX); });
  }
}

ImageSteps::Size ImageSteps::in_multiples(const symtrace_image& image) const {
  if (!size_) {
    return {image.height / multiple_ * multiple_, image.width / multiple_ * multiple_};
  }
  double down = static_cast<double>(size_->height) / image.height;
  double across = static_cast<double>(size_->width) / image.width;
  if (keeps_ratio_) {
    down = across = std::abs(1 - across) < std::abs(1 - down) ? across : down;
  }
  const auto nearest = [&](double side) {
    return multiple_ * static_cast<int64_t>(std::nearbyint(side / static_cast<double>(multiple_)));
  };
  return {nearest(down * image.height), nearest(across * image.width)};
}

OwnImage ImageSteps::squared(const symtrace_image& image) const {
  const Levels given = levels_of(image);
  const size_t side = std::max(given.width, given.height);
  OwnImage square{static_cast<int32_t>(side), static_cast<int32_t>(side),
                  std::vector<uint8_t>(3 * side * side)};
  for (size_t pixel = 0; pixel < side * side; ++pixel) {
    std::ranges::copy(*square_fill_, &square.levels[3 * pixel]);
  }
  const size_t corner = (side - given.height) / 2 * side + (side - given.width) / 2;
  for (size_t row = 0; row < given.height; ++row) {
    std::copy_n(given.data + row * given.row_bytes, 3 * given.width,
                &square.levels[3 * (corner + row * side)]);
  }
  return square;
}

/// Newer Pillows begin with the height if that loses over twice as many pixels as the width.
bool ImageSteps::is_width_first(const symtrace_image& image, Size size) const {
  return is_width_always_first_ ||
         image.height - size.height <= std::max<int64_t>(0, 2 * (image.width - size.width));
}

OwnImage ImageSteps::resized_to(const symtrace_image& image, Size size) const {
  if (size.height == image.height && size.width == image.width) {
    return OwnImage::copy_of(image);
  }
  return {static_cast<int32_t>(size.width), static_cast<int32_t>(size.height),
          resize(levels_of(image), within(size.width, 0, size.width),
                 within(size.height, 0, size.height), filter_, is_width_first(image, size))};
}

ImageSteps::Size ImageSteps::resized(const symtrace_image& image) const {
  if (multiple_ != 0) {
    return in_multiples(image);
  }
  if (size_ || shortest_ == 0) {
    return size_.value_or(Size{image.height, image.width});
  }
  double shorter = std::min(image.height, image.width);
  double longer = std::max(image.height, image.width);
  auto exact = static_cast<double>(shortest_);
  if (const auto most = static_cast<double>(longest_);
      most != 0 && longer / shorter * exact > most) {
    exact = most * shorter / longer;
  }
  if (std::nearbyint(exact) != shorter) {
    longer = std::max(1.0, std::trunc(exact * longer / shorter));
    shorter = std::max(1.0, std::nearbyint(exact));
  }
  const Size wide{static_cast<int64_t>(shorter), static_cast<int64_t>(longer)};
  return image.height <= image.width ? wide : Size{wide.width, wide.height};
}

int64_t ImageSteps::crop_start(int64_t gap) const {
  const double half = static_cast<double>(gap) / 2;
  return static_cast<int64_t>(rounds_crop_ ? std::nearbyint(half) : std::floor(half));
}

std::array<int64_t, 3> ImageSteps::shape_of(const symtrace_image& image) const {
  levels_of(image);
  const int32_t side = std::max(image.width, image.height);
  const Size size = resized(square_fill_ ? symtrace_image{nullptr, side, side, 0} : image);
  if (size.height == 0 || size.width == 0 || size.width > kMostPixels / size.height ||
      (square_fill_ && side > kMostPixels / side)) {
    const bool is_kept = !size_ && shortest_ == 0;
    refuse("an image of {} by {} pixels is too {}", image.width, image.height,
           !is_kept                        ? "narrow"
           : size.height * size.width == 0 ? "small"
                                           : "large");
  }
  const Size last = crop_.value_or(size);
  return {static_cast<int64_t>(channels_), last.height, last.width};
}

Pixels ImageSteps::prepare(const symtrace_image& image) const {
  Pixels pixels{{}, shape_of(image)};
  pixels.values.resize(pixels.shape[0] * pixels.shape[1] * pixels.shape[2]);
  prepare(image, pixels.values.data());
  return pixels;
}

void ImageSteps::prepare(const symtrace_image& image, float* values) const {
  const auto [channels, height, width] = shape_of(image);
  if (square_fill_ && image.width != image.height) {
    return prepare(squared(image).view(), values);
  }
  Levels levels = levels_of(image);
  std::vector<uint8_t> grey;
  if (channels == 1) {
    grey = in_grey(levels);
    levels = {grey.data(), levels.width, levels.height, 1, levels.width};
  }
  const Size size = resized(image);
  const int64_t top = crop_start(size.height - height);
  const int64_t left = crop_start(size.width - width);
  const Stretch down = within(size.height, top, height);
  const Stretch across = within(size.width, left, width);
  const std::vector<uint8_t> kept =
      resize(levels, across, down, filter_, is_width_first(image, size));

  const int64_t corner = std::max<int64_t>(-top, 0) * width + std::max<int64_t>(-left, 0);
  for (size_t channel = 0; channel < channels_; ++channel) {
    float* plane = values + channel * height * width;
    std::fill_n(plane, height * width, black_[channel]);
    const uint8_t* pixel = kept.data();
    for (size_t row = 0; row < down.count; ++row) {
      for (float& value : std::span(plane + corner + row * width, across.count)) {
        float sum = 0;
        for (size_t color = 0; color < channels_; ++color) {
          sum += static_cast<float>(*pixel++) * colors_[color][channel];
        }
        value += sum;
      }
    }
  }
}

}  // namespace symtrace::tasks
