// When and how the tuned kernels of runtime/kernels are called.
#pragma once

#include "compiler/backends/cpu/separable.h"
#include "compiler/plan/host_code.h"
#include "compiler/loops/fusion.h"

namespace symtrace {

/// Why no tuned kernel does `operation`, if none does.
std::optional<std::string> library_refusal(const Trace& trace, const Operation& operation);

std::optional<LibraryUse> library_use(const Trace& trace, const Operation& operation);
int64_t scratch_bytes(const Trace& trace, const Operation& operation);
void write_library_call(HostCode& host, const Kernel& kernel, bool is_strict);
void write_separable(HostCode& host, const Separable& group);

}  // namespace symtrace
