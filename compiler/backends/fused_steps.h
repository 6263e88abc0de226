// What the executors that fuse have in common when they schedule.
#pragma once

#include "compiler/plan/executor.h"

namespace symtrace {

/// The claim on what needs no prebuilt kernel. Nothing for an operation that does.
std::optional<Claim> claim_for_loops(const Operation& operation);

/// Fuses the assignment's operations, and records the aliases.
Fusion fuse_assignment(const Assignment& assignment, const LibraryPolicy& policy,
                       Schedule& schedule, bool shares_among_rows = false);

/// Adds the step of a kernel that calls the selected row.
void add_call(const Problem& problem, Kernel kernel, Selection selection, Schedule& schedule);
/// Adds the step of generated loops, whose row is `row`.
Step& add_loops(const Trace& trace, const Target& target, Kernel kernel, const KernelRow& row,
                Schedule& schedule);

/// Writes each loop nest of a step. If it updates a buffer, the first copies that, unless the
/// update is in place.
void write_nests(HostCode& host, const Step& step, const std::function<void(size_t nest)>& write);

/// To the first element.
std::string pointer_to(const HostCode& host, const StridedView& view);

/// For the rows of a paged cache. Queries, keys and values may lie in one product's result.
LibraryUse heads_in_place(const Problem& problem);

/// Of a product, a convolution or attention by the plain method, with a multiply-add as two.
Expr arithmetic_of(const Problem& problem);

}  // namespace symtrace
