// What the executors that fuse have in common when they schedule.
#pragma once

#include "compiler/plan/executor.h"
#include "compiler/loops/fusion.h"

namespace symtrace {

/// Whether it has no loop form because an element depends on others.
bool is_sequential(const Operation& operation);

/// The claim on what needs no library kernel, which is all but products and attention.
std::optional<Claim> claim_for_loops(const Operation& operation);

/// Fuses all but the sequential operations, and records the aliases. `needed` gains what the
/// sequential ones read.
Fusion fuse_assignment(const Assignment& assignment, const LibraryPolicy& policy,
                       std::set<Value>& needed, Schedule& schedule);

/// A kernel's step, but for its code and its scratch memory.
Step step_for(const Trace& trace, const Kernel& kernel);

/// Writes each of its loop nests. If it updates `base`, the first copies that, unless the update is
/// in place.
void write_nests(HostCode& host, const Kernel& kernel, std::optional<Value> base,
                 void (*write)(HostCode&, const Kernel&, const LoopNest&));

/// To the first element.
std::string pointer_to(const HostCode& host, const StridedView& view);

/// Whether it has one filter for each channel.
bool is_depthwise(const Trace& trace, const Operation& convolution);

/// The initialiser of a WindowAxis. An axis before the first is of size 1.
std::string window_axis(const HostCode& host, const Operation& operation,
                        const prim::Convolution& geometry, const Shape& weights, int axis);

}  // namespace symtrace
