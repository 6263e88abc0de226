// Checks the options of the tasks that read an input once.
#pragma once

#include "runtime/tasks/api/handle.h"
#include "runtime/tasks/encoders/request.h"

namespace symtrace::tasks {

bool is_one_of(const symtrace_pretrained& model, std::initializer_list<TaskKind> kinds);

/// It points into `given`, which may be null.
EncoderRequest request_of(const symtrace_pretrained& model, const symtrace_task_options* given);

}  // namespace symtrace::tasks
