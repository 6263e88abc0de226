// The sizes of a convolution, the same for each of its primitives and layouts.
#pragma once

#include "compiler/plan/host_code.h"

namespace symtrace {

struct ConvolutionShape {
  ConvolutionShape(const Trace& trace, const Operation& operation);

  int spatial() const { return static_cast<int>(kernel.size()); }
  /// The products that make one element of the result.
  Expr depth() const { return product(kernel) * group_channels; }
  Expr group_filters() const { return floor_div(filters, geometry.groups); }
  /// Whether it has one filter for each channel.
  bool is_depthwise() const;
  /// Whether each pixel of the result reads just the same pixel of the image.
  bool is_pointwise() const;
  /// The initialiser of a WindowAxis. An axis before the first is of size 1.
  std::string window(const HostCode& host, int axis) const;

  prim::Convolution geometry;
  bool is_planar = false;
  Expr batch;
  Expr channels;
  Expr group_channels;
  Expr filters;
  /// For each spatial axis.
  Shape input;
  Shape output;
  Shape kernel;
};

}  // namespace symtrace
