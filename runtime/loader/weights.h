// Finds the weights file that belongs to a library.
#pragma once

#include "runtime/loader/library.h"

namespace symtrace::rt {

/// `path` is the library's, as the caller gave it. Throws Failure.
void map_weights(const char* path, LoadedModule& module);

}  // namespace symtrace::rt
