#include "runtime/tasks/folder/tiles.h"

#include <algorithm>

namespace symtrace::tasks {

Tiler::Tiler(const Setting& steps) : steps_(steps) {
  constexpr int64_t kLongest = 4096;
  if (const Setting tiles = steps["tiles"]; tiles.is_set()) {
    longest_ = tiles["longest"].integer(1, kLongest);
    side_ = tiles["splits"].boolean() ? steps["size"].items(2)[0].integer(1, kLongest) : 0;
  }
}

/// The shorter side becomes even.
Tiler::Size Tiler::scaled(const symtrace_image& image) const {
  const double ratio = static_cast<double>(image.width) / image.height;
  const auto longest = static_cast<double>(longest_);
  const auto even = [](double side) {
    const auto whole = static_cast<int64_t>(side);
    return std::max<int64_t>(whole + whole % 2, 1);
  };
  return image.width >= image.height ? Size{even(longest / ratio), longest_}
                                     : Size{longest_, even(longest * ratio)};
}

Tiler::Size Tiler::in_whole_tiles(Size size) const {
  const double ratio = static_cast<double>(size.width) / static_cast<double>(size.height);
  const auto raised = [&](auto side) {
    return std::max<int64_t>((static_cast<int64_t>(side) + side_ - 1) / side_, 1) * side_;
  };
  const int64_t longer = raised(std::max(size.width, size.height));
  const auto exact = static_cast<double>(longer);
  return size.width >= size.height ? Size{raised(exact / ratio), longer}
                                   : Size{longer, raised(exact * ratio)};
}

Tiler::Grid Tiler::grid_of(const symtrace_image& image) const {
  steps_.shape_of(image);
  if (side_ == 0) {
    return {};
  }
  const Size size = in_whole_tiles(scaled(image));
  const Grid grid{size.height / side_, size.width / side_};
  return grid.rows * grid.columns > 1 ? grid : Grid{};
}

std::vector<Pixels> Tiler::tiles_of(const symtrace_image& image) const {
  const Grid grid = grid_of(image);
  if (longest_ == 0) {
    return {steps_.prepare(image)};
  }
  OwnImage large = steps_.resized_to(image, scaled(image));
  if (side_ != 0) {
    large = steps_.resized_to(large.view(), in_whole_tiles(scaled(image)));
  }
  std::vector<Pixels> tiles;
  const size_t row_bytes = size_t{3} * large.width;
  const auto side = static_cast<int32_t>(side_);
  for (int64_t row = 0; row < grid.rows; ++row) {
    for (int64_t column = 0; column < grid.columns; ++column) {
      const uint8_t* corner = &large.levels[(row * row_bytes + 3 * column) * side];
      tiles.push_back(steps_.prepare({corner, side, side, row_bytes}));
    }
  }
  tiles.push_back(steps_.prepare(large.view()));
  return tiles;
}

}  // namespace symtrace::tasks
