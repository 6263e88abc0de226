// What the files of meta rules share.
#pragma once

#include <algorithm>

#include "compiler/support/text.h"
#include "compiler/trace/quantized.h"

namespace symtrace {

/// The operands of one operation, and the ways to demand something of them.
class RuleContext {
 public:
  RuleContext(const Trace& trace, const Facts& facts, const Operation& operation)
      : trace_(trace), facts_(facts), operation_(operation), in_(types_of(operation.operands)) {}

 protected:
  using Types = std::vector<TensorType>;

  Types types_of(const std::vector<Value>& values) const {
    Types types;
    for (const Value value : values) {
      for (Expr& size : types.emplace_back(trace_.type(value)).shape) {
        size = facts_.simplify(size);
      }
    }
    return types;
  }

  void insist(bool holds, std::string_view fault) const {
    if (!holds) {
      throw InvalidTrace("{}({}) has {}", name_of(operation_.primitive),
                         join(in_, ", ", [](const TensorType& type) { return to_string(type); }),
                         fault);
    }
  }

  void operands(size_t least, size_t most) const {
    insist(in_.size() >= least && in_.size() <= most, "the wrong number of operands");
  }

  const TensorType& only_operand() const {
    operands(1, 1);
    return in_[0];
  }

  int axis_of(const TensorType& type, int axis) const {
    insist(axis >= 0 && axis < type.rank(), "an axis out of range");
    return axis;
  }

  void distinct_axes(const TensorType& type, const Axes& axes) const {
    for (const int axis : axes) {
      insist(std::count(axes.begin(), axes.end(), axis_of(type, axis)) == 1, "a repeated axis");
    }
  }

  void arithmetic(DType dtype) const {
    insist(!is_half(dtype) && dtype != DType::B8, "a type that needs converting first");
  }

  void require(Expr condition) { conditions_.push_back(condition); }

  Expr at_least(int64_t least, Expr expr) {
    insist(!expr.is_real(), "a real number for a size");
    require(less_equal(least, expr));
    return expr;
  }

  const Shape& sizes(const Shape& shape) {
    for (const Expr size : shape) {
      at_least(0, size);
    }
    return shape;
  }

  void same_shape(const Shape& a, const Shape& b) {
    insist(a.size() == b.size(), "ranks that differ");
    for (size_t axis = 0; axis < a.size(); ++axis) {
      require(equal(a[axis], b[axis]));
    }
  }

  void same_dtype(const TensorType& a, const TensorType& b) const {
    insist(a.dtype == b.dtype, "element types that differ");
  }

  void same_types(const Types& a, const Types& b) {
    insist(a.size() == b.size(), "a region with the wrong number of arguments or results");
    for (size_t index = 0; index < a.size(); ++index) {
      same_dtype(a[index], b[index]);
      same_shape(a[index].shape, b[index].shape);
    }
  }

  void within(Expr extent, Expr start, Expr length, Expr step) {
    require(less(at_least(0, start) + (at_least(0, length) - 1) * at_least(1, step), extent));
  }

  const Trace& trace_;
  const Facts& facts_;
  const Operation& operation_;
  Types in_;
  std::vector<Expr> conditions_;
};

/// The rules of products, convolutions and attention.
class ProductRules : public RuleContext {
 public:
  using RuleContext::RuleContext;

 protected:
  Types rule(const prim::GroupedMatMul& product);
  Types rule(const prim::MatMul& matmul);
  Types rule(const prim::Convolution& convolution);
  Types rule(const prim::Winograd& winograd);
  Types rule(const prim::PlanarConvolution& planar);
  Types rule(const prim::Attention& attention);
  Types rule(const prim::RaggedAttention& ragged);
  Types rule(const prim::StoreInPages& store);
  Types rule(const prim::PagedAttention& attention);
  Types rule(const prim::Recurrence& recurrence);
  Types rule(const prim::StoreRows& store);
  Types rule(const prim::PickedMatMul& product);
  Types rule(const prim::Quantize& quantize);
  Types rule(const prim::PackQuantized& pack);
  Types rule(const prim::Dequantize& lookup);
  Types rule(const prim::QuantizedMatMul& product);
  Types rule(const prim::QuantizedConvolution& convolution);
  Types rule(const prim::RoundToBytes& rounding);
  Types rule(const prim::FitToBytes& fitting);
  Types rule(const prim::ByteConvolution& convolution);

 private:
  void holds_pages(const TensorType& cache, Expr bits, const Shape& heads_and_widths);
  QuantizedFormat weights_at(size_t operand) const;
  /// Of a row of the first operand that has `width` elements.
  void fits_weights(Expr width, const QuantizedFormat& format);
};

}  // namespace symtrace
