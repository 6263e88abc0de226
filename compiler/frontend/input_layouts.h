// Refuses inputs with other strides than the example's, where eager's result would depend on them.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

/// `reshape` and its like give a view or a copy by the strides, which shows after a write, and
/// `as_strided` reads memory as it lies. Adds a check on each input whose layout can reach one of
/// those. `strides_of` gives the strides that the import assumed, by the input's position.
void insist_on_layouts(Trace& trace, const std::function<Shape(size_t input)>& strides_of);

}  // namespace symtrace
