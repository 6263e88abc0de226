// What the C interface's symtrace_pretrained stands for, and checks on what a caller passes.
#pragma once

#include <symtrace/tasks/pretrained.h>

#include <memory>
#include <span>
#include <string_view>

#include "runtime/tasks/folder/folder.h"

struct symtrace_pretrained {
  /// Requests share them, and so may outlive the handle.
  std::shared_ptr<const symtrace::tasks::Folder> folder;
  std::shared_ptr<symtrace::tasks::Task> task;
};

namespace symtrace::tasks {

/// These fail with SYMTRACE_INVALID_ARGUMENT.
[[noreturn]] void refuse_null(std::string_view name);
[[noreturn]] void refuse_function(const symtrace_pretrained& model, std::string_view function);
void copy_options(const void* given, void* options, size_t size, std::string_view type);

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) {
    refuse_null(name);
  }
  return *pointer;
}

/// `items` may be null if there are none.
template <class T>
std::span<T> span_of(T* items, size_t count, std::string_view name) {
  return count == 0 ? std::span<T>() : std::span(&required(items, name), count);
}

inline std::string_view view_of(symtrace_text text) {
  return {span_of(text.data, text.size, "the data of a text").data(), text.size};
}

/// A struct that starts with `struct_size`, as an older or newer caller knows it. Null is all zero.
template <class Options>
Options options_from(const Options* given, std::string_view type) {
  Options options{};
  copy_options(given, &options, sizeof options, type);
  return options;
}

/// The task of a model, which must be a `Kind` for the C `function` to apply.
template <class Kind>
Kind& task_of(const symtrace_pretrained* model, std::string_view function) {
  for (Task* part : {required(model, "the model").task.get(), model->task->other_half()}) {
    if (auto* task = dynamic_cast<Kind*>(part)) {
      return *task;
    }
  }
  refuse_function(*model, function);
}

}  // namespace symtrace::tasks
