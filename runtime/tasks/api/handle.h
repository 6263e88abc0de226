// What the C interface's symtrace_pretrained stands for.
#pragma once

#include <memory>

#include "runtime/tasks/folder/folder.h"

struct symtrace_pretrained {
  /// Requests share them, and so may outlive the handle.
  std::shared_ptr<const symtrace::tasks::Folder> folder;
  std::shared_ptr<symtrace::tasks::Task> task;
};
