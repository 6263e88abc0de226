// How the kernels use AMX's tile registers.
#pragma once

#include "runtime/kernels/gemm/gemm.h"

namespace symtrace::rt::amx {

inline constexpr int64_t kLines = 16;
inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kTileBytes = kLines * kLineBytes;
static_assert(kLineBytes == Packing::kRowBytes && kBlockRows % kLines == 0);

/// Registers 0 to 3 hold sums. The left factor and the weights have two each, from these on.
inline constexpr int kLeft = 4;
inline constexpr int kRight = 6;

}  // namespace symtrace::rt::amx
