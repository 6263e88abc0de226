#include "compiler/passes/convolution_costs.h"

#include <cmath>

namespace symtrace {

double cycles_saved(const Trace& trace, const Operation& convolution, const NarrowForm& form,
                    const QuantizationContext& context) {
  Builder probe(trace.metadata);
  for (const Expr expr :
       joined(trace.expressions_of(convolution), trace.type(convolution.operands[0]).shape)) {
    for (const Expr symbol : expr.symbols()) {
      if (!probe.is_defined(symbol)) {
        probe.add_input({.name = symbol.name(),
                         .kind = symbol.is_real() ? Port::Kind::Float : Port::Kind::Int,
                         .scalar = symbol});
      }
    }
  }
  const Tensor image = probe.add_input("image", trace.type(convolution.operands[0]));
  const Tensor result =
      form(image, probe.add_input("filters", trace.type(convolution.operands[1])));
  const std::optional<double> before = context.cycles(trace, convolution);
  const std::optional<double> after = context.cycles(probe.trace(), *result.producer());
  if (!before || !after || *after == 0) {
    return INFINITY;
  }
  double saved = *before - *after;
  for (const ValueInfo& value : probe.trace().values) {
    if (value.producer != nullptr && value.producer->is<prim::Quantize>()) {
      saved -= context.cycles(probe.trace(), *value.producer).value_or(0);
    }
  }
  return saved;
}

}  // namespace symtrace
