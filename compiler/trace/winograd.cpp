#include "compiler/trace/winograd.h"

namespace symtrace {

std::optional<rt::WinogradCut> winograd_cut(int tile, const Shape& kernel, const Shape& strides) {
  constexpr int64_t kLargest = 1 << 12;
  if (kernel.empty() || kernel.size() > 3 || strides.size() != kernel.size() ||
      (tile != 2 && tile != 4 && tile != 5)) {
    return std::nullopt;
  }
  int64_t taps[] = {1, 1, 1};
  int64_t steps[] = {1, 1, 1};
  for (size_t axis = 0, to = 3 - kernel.size(); to < 3; ++axis, ++to) {
    taps[to] = kernel[axis].constant().value_or(0);
    steps[to] = strides[axis].constant().value_or(0);
    if (std::min(taps[to], steps[to]) < 1 || std::max(taps[to], steps[to]) > kLargest) {
      return std::nullopt;
    }
  }
  return rt::WinogradCut(tile, taps, steps);
}

PlainForm::PlainForm(const prim::Winograd& winograd, const Shape& image, const Shape& transformed) {
  const auto given_or = [](const Shape& given, int64_t size) {
    return given.empty() ? Shape{size, size} : given;
  };
  const Shape kernel = given_or(winograd.kernel, 3);
  geometry = {given_or(winograd.strides, 1), winograd.padding_before, winograd.padding_after,
              given_or(winograd.dilations, 1)};
  cut = winograd_cut(winograd.tile, kernel, geometry.strides);
  const Expr channels = floor_div(transformed[0], Expr(cut ? cut->pieces() : 1));
  geometry.groups = channels == 0 ? 1 : floor_div(image.back(), channels);
  weights = joined(kernel, {channels, winograd.filters});
}

}  // namespace symtrace
