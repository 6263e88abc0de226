// Runs one operation that has no regions, and no effects.
#pragma once

#include "compiler/calibration/numerics.h"

namespace symtrace::calibration {

/// The values of a call's symbols.
class Symbols {
 public:
  void set(Expr symbol, Expr value) { values_[symbol] = value; }
  bool knows(Expr expr) const;

  Expr operator()(Expr expr) const;
  int64_t integer(Expr expr) const { return (*this)(expr).constant().value(); }
  double real(Expr expr) const { return (*this)(expr).number().value(); }
  Sizes sizes(const Shape& shape) const;

 private:
  std::unordered_map<Expr, Expr> values_;
};

/// Views, products and attention are as quick as in a library; the rest have reference kernels.
/// Gives nothing for a composite that must be decomposed. An operand that nothing else holds may
/// become the result.
std::optional<Buffer> run_operation(Numerics& numerics, const Trace& trace,
                                    const Operation& operation, const Symbols& symbols,
                                    Buffers& operands);

}  // namespace symtrace::calibration
