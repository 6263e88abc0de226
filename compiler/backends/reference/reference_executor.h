// The executor that calls a plain kernel for each primitive.
#pragma once

#include "compiler/plan/executor.h"
#include "runtime/reference/reference.h"

namespace symtrace {

std::shared_ptr<const Executor> make_reference_executor();

/// Declares `tensors`, an array that describes these stored values.
void declare_tensors(HostCode& host, const std::vector<Value>& values);

/// A use of a kernel in runtime/reference, to be generated or to be made on the spot.
struct ReferenceCall {
  const char* name;
  rt::reference::Kernel kernel;
  Shape attributes;
  Expr real = Expr::real(0);
};

/// Nothing if there is no kernel for the operation.
std::optional<ReferenceCall> reference_call(const Trace& trace, const Operation& operation);

}  // namespace symtrace
