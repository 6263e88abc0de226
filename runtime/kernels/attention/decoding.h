// Attention for so few queries that they would leave most lanes of a tile empty, as when decoding.
#pragma once

#include "runtime/kernels/attention/attention.h"

namespace symtrace::rt {

bool has_few_queries(const AttentionArguments& arguments);
/// The lanes run along the width, and keys and values are read where they lie.
void attend_by_query(const Workers& workers, const AttentionArguments& arguments);

}  // namespace symtrace::rt
