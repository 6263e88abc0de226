// The first part of removing mutation.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

/// Where a weight that is written to shares memory with others, makes them all views of the one
/// that holds the rest. Nothing if there is no such weight. Throws Unsupported if none holds all.
std::optional<Trace> join_shared_weights(const Trace& trace);

}  // namespace symtrace
