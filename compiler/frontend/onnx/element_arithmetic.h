// The pointwise primitives on followed elements. Each gives nothing unless it is sure to give what
// the tensor would hold.
#pragma once

#include "compiler/frontend/onnx/elements.h"

namespace symtrace::from_onnx {

std::optional<Element> converted(const Element& x, DType from, DType to);
/// `dtype` is that of the last operand.
std::optional<Element> mapped(const Facts& facts, Function function,
                              const std::vector<Element>& operands, DType dtype);

}  // namespace symtrace::from_onnx
