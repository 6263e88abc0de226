// Follows the coordinates of an element through views, and into memory.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

using Coordinates = std::vector<Expr>;

/// The facts that hold inside some loops, and the index arithmetic that they simplify.
class IndexSpace {
 public:
  IndexSpace(const Trace& trace, Facts facts) : trace_(trace), facts_(std::move(facts)) {}

  const Facts& facts() const { return facts_; }
  Shape simplified(Shape shape) const;
  Shape shape_of(Value value) const { return simplified(trace_.type(value).shape); }

  /// A new counter that runs over `extent`.
  Expr counter(Expr extent);

  /// An expression in the trace's own symbols that is at least |expr| throughout the loops.
  std::optional<Expr> magnitude(Expr expr) const;

  /// Where an element lies in a dense tensor.
  Expr offset(const Coordinates& at, const Shape& shape) const;
  /// The coordinates in `to` of the element that is at `at` in `from`.
  Coordinates reshaped(const Coordinates& at, const Shape& from, const Shape& to) const;
  /// The coordinates in a view's operand of an element of its result.
  Coordinates through(const Operation& view, Coordinates at) const;

  /// Counters and indices have names that no symbol of a trace can have.
  static Expr local_symbol(std::string_view stem, size_t number);
  static bool is_local(Expr symbol);

 private:
  const Trace& trace_;
  Facts facts_;
  std::unordered_map<Expr, Expr> extents_;  // of the counters
};

}  // namespace symtrace
