// Keeps a copy of what each step of one call makes, for `symtrace verify`.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <string>

#include "runtime/common/inspection.h"

namespace symtrace::python {

class Recording {
 public:
  /// Forgets an earlier attempt at the call. It needs no GIL.
  void start(symtrace_context* context);
  /// A tuple for each step: its node, and its result's type, columns and bytes.
  nanobind::list take();

 private:
  struct Copy {
    const char* node;
    const char* dtype;
    int64_t columns;
    std::string bytes;
  };

  static void keep(void* self, const rt::StepResult* result) noexcept;

  std::deque<Copy> copies_;
  bool is_out_of_memory_ = false;
};

}  // namespace symtrace::python
