// The generated call of a symtrace_kernel.
#pragma once

#include "compiler/plan/host_code.h"

namespace symtrace {

/// The External's `arguments` list the kernel's in JSON: null, {"text": ...}, or one of "tensor",
/// "written", "int", "float" and "bool", which take the next operand or scalar. Its last results
/// are the new values of those that are written. Throws BadInput if they do not add up.
void write_kernel_call(HostCode& host, const Operation& operation, const std::string& kernel);

}  // namespace symtrace
