// When and how products and attention run on the GPU: by NVIDIA's libraries, or by our own tiles.
#pragma once

#include "compiler/backends/cuda/layers.h"
#include "compiler/loops/fusion.h"

namespace symtrace {

/// The rows that call NVIDIA's libraries. They read what `layer_use` says.
const KernelRows& cublas_rows();
const KernelRows& cudnn_rows();
LibraryUse layer_use(const Trace& trace, const Facts& facts, const Layer& layer);

/// The rows of the tiled kernels of runtime/device.
KernelRows tile_rows();

}  // namespace symtrace
