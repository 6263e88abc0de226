// The check that indices, or other integers, lie in a range.
#pragma once

#include "runtime/common/element.h"
#include "runtime/threads/workers.h"

namespace symtrace::rt {

/// Looks for an element outside [low, high], and gives the first. Storage is an integer or Bool.
template <class Storage>
bool find_outside(const Workers& workers, const Storage* data, int64_t count, int64_t low,
                  int64_t high, int64_t* found);

}  // namespace symtrace::rt
