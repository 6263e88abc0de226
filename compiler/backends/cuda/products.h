// When and how products and attention run on the GPU: by NVIDIA's libraries, or by our own tiles.
#pragma once

#include "compiler/backends/cuda/layers.h"
#include "compiler/loops/fusion.h"

namespace symtrace {

Claim cublas_claim(const Trace& trace, const Operation& operation);
Claim cudnn_claim(const Trace& trace, const Operation& operation);
/// What a layer that either has claimed reads.
LibraryUse layer_use(const Trace& trace, const Facts& facts, const Layer& layer);
void write_layer(HostCode& host, const Kernel& kernel, const Layer& layer, Precision precision);

/// Why the tiled kernels of runtime/device do not do `operation`, if they do not.
std::optional<std::string> tiles_refusal(const Trace& trace, const Operation& operation);
LibraryUse tiles_use(const Trace& trace, const Operation& operation);
void write_tiles(HostCode& host, const Kernel& kernel, Precision precision);

}  // namespace symtrace
