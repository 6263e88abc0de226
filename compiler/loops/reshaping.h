// Splits and joins the loops of a nest. The nest stores the same elements afterwards.
#pragma once

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// Splits each loop whose counter is divided by a factor of its extent, which removes the division.
/// Nothing if there is no such loop.
std::optional<LoopNest> with_divisions_split(LoopNest nest, const Facts& facts);

/// Makes one loop of the last two, though some loads then need a division. Nothing if the store
/// would need one too, or the last loop's extent is not a constant.
std::optional<LoopNest> with_last_loops_joined(LoopNest nest);

}  // namespace symtrace
