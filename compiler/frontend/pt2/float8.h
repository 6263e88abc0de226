// The float8 types of an export. Their tensors are bf16 in the trace, so what moves them needs no
// rule of its own, and only what makes such numbers or reads their bits does.
#pragma once

#include "compiler/ops/bits.h"

namespace symtrace {

/// From the archive's code for a scalar type.
std::optional<Float8> float8_from_code(int64_t code);

/// Rounds the arguments of an operator that gives `format`. Throws Unsupported if it computes.
void round_arguments(std::string_view name, Invocation& call, const Float8& format);

/// `view(dtype)`, from or to such a type.
Tensor view_with_float8(Invocation& call, std::optional<Float8> from, std::optional<Float8> to);

/// Replaces a weight's bytes, which `weight` describes as u8, by their numbers.
WeightData decoded(WeightData weight, const Float8& format);

}  // namespace symtrace
