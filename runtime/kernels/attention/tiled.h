// One task of attention with many queries.
#pragma once

#include "runtime/kernels/attention/attention.h"
#include "runtime/kernels/micro/tile.h"

namespace symtrace::rt {

/// The queries that one register tile spans.
inline constexpr int64_t kQueryStrip = panels_for(kTileRows) * kPanel;
static_assert(kQueryBlock % kQueryStrip == 0);

/// Some queries of one head.
struct Queries {
  int64_t batch;
  int64_t head;
  int64_t first;
  int64_t count;
};

/// `own` are at most kQueryBlock, and start at a whole strip. `next` are those that the thread is
/// likely to take next. There may be none.
void attend_tiled(const AttentionArguments& arguments, Queries own, Queries next, void* scratch);

}  // namespace symtrace::rt
