// Beam search, as transformers does it.
#pragma once

#include "runtime/tasks/sampling/writer.h"

namespace symtrace::tasks {

std::unique_ptr<Writer> make_beam_writer(Order order);

}  // namespace symtrace::tasks
