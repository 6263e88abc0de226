#include "runtime/tasks/api/handle.h"

#include <algorithm>
#include <cstring>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

void refuse_null(std::string_view name) {
  fail(SYMTRACE_INVALID_ARGUMENT, "{} is null", name);
}

void refuse_function(const symtrace_pretrained& model, std::string_view function) {
  const TaskName& task = model.folder->task();
  fail(SYMTRACE_INVALID_ARGUMENT, "a model for {} has no {}; it has {}", task.name, function,
       task.functions);
}

void copy_options(const void* given, void* options, size_t size, std::string_view type) {
  constexpr size_t kMostBytes = 4096;  // more is a size that was never set
  if (given == nullptr) {
    return;
  }
  const size_t given_size = *static_cast<const size_t*>(given);
  if (given_size < sizeof given_size || given_size > kMostBytes) {
    fail(SYMTRACE_INVALID_ARGUMENT, "set struct_size to sizeof({})", type);
  }
  const auto* bytes = static_cast<const char*>(given);
  const size_t known = std::min(size, given_size);
  if (std::any_of(bytes + known, bytes + given_size, [](char byte) { return byte != 0; })) {
    fail(SYMTRACE_INVALID_ARGUMENT,
         "the options set a field that this runtime lacks; upgrade symtrace");
  }
  std::memcpy(options, given, known);
}

}  // namespace symtrace::tasks
