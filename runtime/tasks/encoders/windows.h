// Cuts a text that is too long for the model into windows that overlap.
#pragma once

#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks {

/// Each window has at most `limit` tokens: a stretch of those of `segment`, and all the others. Two
/// neighbours share `overlap` of them, or by default 128, or half if that is less. `whole` has
/// offsets. A refusal names it as the input `number`.
std::vector<Encoding> windows_of(Encoding whole, Segment segment, size_t limit,
                                 std::optional<size_t> overlap, size_t number);

}  // namespace symtrace::tasks
