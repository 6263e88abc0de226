// Finds the tokens that are kept of a long text, without reading the rest of it.
#pragma once

#include "runtime/tasks/tokenizer/pipeline.h"

namespace symtrace::tasks::tokenizing {

/// Reads one text or two, and leaves `room` tokens in all. Gives whether any were dropped.
bool read_within(const Pipeline& pipeline, std::span<const std::string_view> texts, size_t room,
                 const EncodeOptions& options, std::span<Reading> readings);

}  // namespace symtrace::tasks::tokenizing
