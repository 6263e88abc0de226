// All the element functions of runtime/common/functions.h on vectors.
#pragma once

#include "runtime/simd/arithmetic.h"
#include "runtime/simd/math/math.h"

namespace symtrace::rt::fn {

// These come last, since they find only the overloads that are declared before them.
#define X(enumerator, name, arity, domain)                         \
  template <class... More>                                         \
  inline Vector<double> name(Vector<double> a, More... more) {     \
    return {name(a.low, more.low...), name(a.high, more.high...)}; \
  }
SYMTRACE_LIBM_FUNCTIONS(X)
X(, exp2, , )
X(, remainder, , )
X(, power, , )
#undef X

}  // namespace symtrace::rt::fn
