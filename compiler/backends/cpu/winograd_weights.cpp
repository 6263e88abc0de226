#include "compiler/backends/cpu/winograd_weights.h"

#include "compiler/plan/encoding.h"
#include "compiler/trace/winograd.h"
#include "runtime/kernels/operands.h"

namespace symtrace {
namespace {

/// [points, taps]: evaluates a piece, as a polynomial, at the points of runtime/kernels.
Tensor evaluation(Builder& builder, const rt::WinogradAxis& axis) {
  const auto [near, far] = rt::kWinogradPoints;
  const std::vector<double> points = axis.tile == 1 ? std::vector<double>{}
                                     : axis.tile == 2
                                         ? std::vector<double>{0, 1, -1}
                                         : std::vector<double>{0, near, -near, far, -far};
  Tensors entries;
  for (const double point : points) {
    double divisor = 1;
    for (const double other : points) {
      divisor *= other == point ? 1 : point - other;
    }
    double power = 1;
    for (int64_t tap = 0; tap < axis.taps(); ++tap, power *= point) {
      entries.push_back(fill(builder, Expr::real(power / divisor), DType::F64, {1}));
    }
  }
  for (int64_t tap = 1; tap <= axis.taps(); ++tap) {  // at infinity, only the last tap counts
    entries.push_back(fill(builder, tap == axis.taps() ? 1 : 0, DType::F64, {1}));
  }
  return reshape(concat(entries, 0), {axis.side(), axis.taps()});
}

/// Makes axis `index` into two: the taps of a piece, and the pieces.
Tensor cut_into_pieces(Tensor weights, int index, const rt::WinogradAxis& axis) {
  const auto with = [&](const Shape& middle) {
    return joined(joined(sublist(weights.shape(), 0, index), middle),
                  sublist(weights.shape(), index + 1));
  };
  const int64_t rounds = rt::ceil_div(axis.pieces(), axis.stride);
  const Tensor padded = pad(weights, index, 0, rounds * axis.taps() * axis.stride - axis.kernel);
  const Tensor by_tap =
      transpose(reshape(padded, with({rounds, axis.taps(), axis.stride})), index, index + 1);
  return slice(reshape(by_tap, with({axis.taps(), rounds * axis.stride})), index + 1, 0,
               axis.pieces());
}

Tensor transformed(Tensor weights, const rt::WinogradCut& cut) {
  Builder& builder = *weights.builder;
  const auto& [slices, height, width] = cut.axes;
  const Expr depth = cut.pieces() * weights.size(-2);
  const Expr filters = ceil_div(weights.size(-1), rt::kPanel) * rt::kPanel;
  const Expr taps = height.taps() * width.taps();
  Tensor pieces = reshape(pad(weights, weights.rank() - 1, 0, filters - weights.size(-1)),
                          {slices.kernel, height.kernel, width.kernel, weights.size(-2) * filters});
  pieces = cut_into_pieces(cut_into_pieces(pieces, 2, width), 1, height);
  pieces = reshape(permute(pieces, {1, 3, 0, 2, 4, 5}), {taps, depth * filters});
  const Tensor both = reshape(evaluation(builder, height), {height.side(), 1, height.taps(), 1}) *
                      reshape(evaluation(builder, width), {1, width.side(), 1, width.taps()});
  const Tensor values = builder.emit(
      prim::MatMul{}, {convert(reshape(both, {cut.points(), taps}), DType::F32), pieces});
  return reshape(transpose(reshape(values, {cut.points(), depth, filters}), 0, 1),
                 {depth, cut.points() * filters});
}

}  // namespace

Tensor by_winograd(const prim::Convolution& geometry, Tensor image, Tensor weights, int tile) {
  const Shape kernel = sublist(weights.shape(), 0, -2);
  prim::Winograd winograd{tile, geometry.padding_before, geometry.padding_after, weights.size(-1)};
  if (const Shape ones = {1, 1};
      kernel != Shape{3, 3} || geometry.strides != ones || geometry.dilations != ones) {
    winograd.kernel = kernel;
    winograd.strides = geometry.strides;
    winograd.dilations = geometry.dilations;
  }
  const Tensor factor = transformed(weights, winograd_cut(tile, kernel, geometry.strides).value());
  return image.builder->emit(winograd, {image, encode(factor, Encoding::winograd(tile))});
}

}  // namespace symtrace
