// Chooses how a GPU's threads divide each nest of generated loops, and which nests share a launch.
#pragma once

#include "compiler/plan/step.h"

namespace symtrace {

/// A kernel's arguments have at most 4 KB, of which its head takes a few hundred bytes.
inline constexpr size_t kMostLaunchWords = 448;

void plan_threads(const Trace& trace, const Facts& facts, ScheduledKernel& kernel);

/// Whether it is the same for every thread.
bool is_uniform(Expr expr);

/// A bound on every integer that the nest's index arithmetic passes through, if 64 bits hold it.
std::optional<Expr> index_bound(const LoopNest& nest, const Facts& facts);

}  // namespace symtrace
