// Finds the images that a model itself rounds to 8 bits with fixed scales, as PT2E's do.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// A channels-last image of u8 or i8, as the u8 that a ByteLayer takes. An i8 gains 128.
Tensor model_bytes(Tensor integers);

/// Turns the roundings that follow a ByteConvolution into RoundToBytes. Where the model widens
/// bytes only to pool or join them, and rounds them back, the bytes themselves are pooled or
/// joined.
Trace recognize_model_bytes(const Trace& trace);

}  // namespace symtrace
